const views = document.querySelectorAll(".view");
const switches = document.querySelectorAll("nav button");
switches.forEach((button, chosen) => button.addEventListener("click", () => {
  views.forEach((view, i) => { view.hidden = i !== chosen; });
  switches.forEach((other, i) => other.setAttribute("aria-pressed", i === chosen));
}));

const number = (text) => parseFloat(text.replace(/[,<†]/g, "").replace("inf", "Infinity"));

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const column = heading.cellIndex;
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const isText = column < Number(table.className.replace("left-", ""));
    const rows = [...table.tBodies[0].rows].sort((...pair) => {
      const [a, b] = pair.map((row) => row.cells[column].textContent);
      if (isText) return sign * a.localeCompare(b, "en", { numeric: true });
      // An undefined value comes last in both directions.
      return isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b)) || 0;
    });
    table.tBodies[0].append(...rows);
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  });
}
