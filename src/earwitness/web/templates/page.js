const $ = (id) => document.getElementById(id);
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const addressed = () => new URLSearchParams(location.hash.slice(1));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function isDark() {
  const chosen = document.documentElement.style.colorScheme;
  return chosen ? chosen === "dark" : systemIsDark.matches;
}

$("theme").addEventListener("click", () => {
  document.documentElement.style.colorScheme = isDark() ? "light" : "dark";
  try {
    sessionStorage.theme = document.documentElement.style.colorScheme;
  } catch {} // without storage, the choice lasts for this page only
});

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
