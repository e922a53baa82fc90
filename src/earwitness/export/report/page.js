const $ = (id) => document.getElementById(id);
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  const chosen = document.documentElement.style.colorScheme;
  return chosen ? chosen === "dark" : systemIsDark.matches;
}

function hideEmptyBatches() {
  for (const batch of document.querySelectorAll(".batch"))
    batch.hidden = [...batch.children].every((row) => row.hidden);
}

$("theme").addEventListener("click", () => {
  document.documentElement.style.colorScheme = isDark() ? "light" : "dark";
});
