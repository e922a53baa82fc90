// Filtering a page by the names of sounds. Questions about order are for `find` and the app.

const FILLER = new Set("a an the and of sound sounds noise noises some any is are it".split(" "));
const plain = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC").toLowerCase();
const wordsIn = (text) => plain(text).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];

// Each word or phrase, with the labels that `earwitness find` finds by it.
function phraseTable(wordsOfLabels) {
  const table = new Map();
  for (const [label, phrases] of Object.entries(wordsOfLabels)) {
    for (const phrase of [label, ...phrases].map((text) => wordsIn(text).join(" ")))
      table.set(phrase, (table.get(phrase) ?? new Set()).add(label));
  }
  return table;
}

// What was typed, cut into the longest phrases that name sounds. Any other word stands alone.
function termsIn(text, table) {
  const terms = [];
  for (const words of text.split(",").map(wordsIn)) {
    while (words.length) {
      let count = words.length;
      while (count > 1 && !table.has(words.slice(0, count).join(" "))) count--;
      terms.push(words.splice(0, count).join(" "));
    }
  }
  const telling = terms.filter((term) => !FILLER.has(term));
  return telling.length ? telling : terms;
}

// Whether a word of `text` begins with the term. Digits, and scripts that have no spaces, match anywhere.
function holdsTerm(text, term) {
  const words = wordsIn(text).join(" ").replace(/(\d)(\p{L})/gu, "$1 $2");
  const anywhere = /^[\d\p{Lo}]/u.test(term) || /\d/.test(term);
  return anywhere ? wordsIn(text).join(" ").includes(term) : ` ${words}`.includes(` ${term}`);
}

// Those of `labels` that a term names. If it names none, it may be a word that is still being typed.
function labelsFor(term, table, labels) {
  const named = labels.filter((label) => table.get(term)?.has(label));
  if (named.length) return named;
  const begun = table.has(term) ? [] : [...table].filter(([phrase]) => phrase.startsWith(term));
  return labels.filter((label) => holdsTerm(label, term) || begun.some(([, found]) => found.has(label)));
}

function hideEmptyBatches() {
  for (const batch of document.querySelectorAll(".batch"))
    batch.hidden = [...batch.children].every((row) => row.hidden);
}

// After Back, a browser fills the fields again and sends no input event.
function onFilter(fields, apply) {
  for (const field of fields) field.oninput = apply;
  addEventListener("pageshow", () => setTimeout(apply));
  apply();
}
