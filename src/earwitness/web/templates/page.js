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

const wordsIn = (text) => text.normalize("NFKC").toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];

// Each word or phrase, with the labels that `earwitness find` finds by it.
function phraseTable(wordsOfLabels) {
  const table = new Map();
  for (const [label, phrases] of Object.entries(wordsOfLabels)) {
    for (const phrase of [label, ...phrases].map((text) => wordsIn(text).join(" ")))
      table.set(phrase, (table.get(phrase) ?? new Set()).add(label));
  }
  return table;
}

// What was typed, cut into the longest phrases that name sounds; any other word stands alone.
function termsIn(text, table) {
  const terms = [];
  for (const words of text.split(",").map(wordsIn)) {
    while (words.length) {
      let count = words.length;
      while (count > 1 && !table.has(words.slice(0, count).join(" "))) count--;
      terms.push(words.splice(0, count).join(" "));
    }
  }
  return terms.filter((term) => table.has(term) || !["a", "an", "the", "and"].includes(term));
}

// After Back, a browser fills the fields again and sends no input event.
function onFilter(fields, apply) {
  for (const field of fields) field.oninput = apply;
  addEventListener("pageshow", () => setTimeout(apply));
  apply();
}
