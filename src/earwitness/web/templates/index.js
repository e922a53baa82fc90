// The index's filter: recordings that have all the sounds or words typed. As in `find`, "or" binds tightest.

const ORDER_WORDS = new Set("then while whilst after before during when with followed by next later near".split(" "));
const LAST_WORDS = new Set("without no not but within between".split(" ")); // what follows these is not asked for
const phrases = phraseTable(JSON.parse($("words").textContent));
const rows = [...document.querySelectorAll("main a")].map((row) => ({
  row,
  chips: [...row.querySelectorAll(".chip")],
  named: [...row.querySelectorAll(".named")].map((part) => part.textContent).join(" "),
}));
const labels = [...new Set(rows.flatMap(({ chips }) => chips.map((chip) => chip.textContent)))];

function applyFilter() {
  const typed = $("find").value;
  const all = termsIn(typed, phrases);
  const last = all.findIndex((term, at) => at && LAST_WORDS.has(term));
  const terms = all.slice(0, last < 0 ? undefined : last).filter((term, at) => !at || !ORDER_WORDS.has(term));
  const wanted = []; // a row needs one term of each list
  terms.forEach((term, at) => {
    if (term === "or" && at) return;
    if (terms[at - 1] !== "or" || !wanted.length) wanted.push([]);
    wanted.at(-1).push({ term, found: new Set(labelsFor(term, phrases, labels)) });
  });
  const holds = ({ chips, named }, { term, found }) =>
    chips.some((chip) => found.has(chip.textContent)) || holdsTerm(named, term);
  for (const each of rows) {
    each.row.hidden = !wanted.every((some) => some.some((one) => holds(each, one)));
    if (each.row.hidden) continue;
    const fields = new URLSearchParams(typed ? { q: typed } : {});
    for (const chip of each.chips) {
      const isMatched = wanted.flat().some(({ found }) => found.has(chip.textContent));
      if (chip.classList.toggle("matched", isMatched)) fields.append("sounds", chip.textContent);
    }
    each.row.hash = fields;
  }
  hideEmptyBatches();
  $("limits").hidden = terms.length === all.length;
  $("none").hidden = rows.some(({ row }) => !row.hidden);
  if ($("none").hidden || !rows.length) return;
  const absent = wanted.find((some) => !rows.some((each) => some.some((one) => holds(each, one))));
  $("none").textContent = absent
    ? `No recording here lists a sound or has a name like “${absent.map(({ term }) => term).join(" or ")}”.`
    : "Each of these is here, but no one recording has them all.";
}

$("find").value ||= addressed().get("q") ?? "";
onFilter([$("find")], applyFilter);
