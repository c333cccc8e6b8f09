// Sorts and pages the table of rows, keeps each row's result in view, and shows a row's details.
// A user's text is only ever set as textContent.
"use strict";

{
  const PAGE_SIZE = 50;
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId("row-data").textContent);
  const rows = data.rows.map(([cells, status, message, printed, commands, axes, sampleCount, samples]) => ({
    cells, status, message, printed, commands: data.commands[commands], axes, sampleCount, samples,
  }));
  // A cell is text, or text and its number. A constant column holds its one cell itself.
  const columns = data.columns.map((column, index) => {
    const cell = (row) => column.constant ?? row.cells[index];
    const text = (row) => (Array.isArray(cell(row)) ? cell(row)[0] : cell(row));
    const number = (row) => (Array.isArray(cell(row)) ? cell(row)[1] : undefined);
    return { ...column, index, text, number, isNumeric: rows.some((row) => number(row) !== undefined) };
  });
  const withRole = (...roles) => columns.filter((column) => roles.includes(column.role));
  const [task, ...labels] = withRole("label");
  const filter = makeFilter(rows, columns);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const [table, frame] = [byId("table"), byId("rows-frame")];
  const [head, body] = [table.tHead, table.tBodies[0]];
  // What the user has chosen. It is stored in the browser's history, so that Back restores it.
  let view = { filter: "", sortBy: null, direction: 1, page: 0 };
  let matching = rows;

  const add = (parent, tag, text = "", className = "") =>
    parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));

  // Returns the labels that tell a row from the other rows of its task.
  const varyingByTask = new Map();
  function namingLabels(row) {
    const name = task.text(row);
    if (!varyingByTask.has(name)) {
      const own = rows.filter((other) => task.text(other) === name);
      varyingByTask.set(name, labels.filter((label) => own.some((other) => label.text(other) !== label.text(row))));
    }
    return varyingByTask.get(name).filter((label) => label.text(row));
  }

  function compareRows(first, second) {
    const column = columns[view.sortBy];
    const [a, b] = [first, second].map(column.text);
    if (a === "" || b === "") return (a === "") - (b === ""); // blanks last in both directions
    const difference = column.number(first) - column.number(second);
    return view.direction * (Number.isNaN(difference) ? collator.compare(a, b) : difference);
  }

  function update(changes) {
    view = { ...view, page: 0, ...changes };
    if (byId("filter").value !== view.filter) byId("filter").value = view.filter;
    const found = filter(view.filter);
    matching = columns[view.sortBy] ? found.matching.sort(compareRows) : found.matching;
    byId("filter-notes").textContent = found.notes.join(" ");
    showPage(view.page * PAGE_SIZE < matching.length ? view.page : 0);
  }

  function showPage(page) {
    view.page = page;
    const start = page * PAGE_SIZE;
    const shown = matching.slice(start, start + PAGE_SIZE);
    const filled = (...roles) => withRole(...roles).filter((column) => shown.some(column.text));
    const visible = filled("label", "result", "other");
    body.querySelectorAll(".samples").forEach((chart) => Plotly.purge(chart));
    body.replaceChildren();
    head.replaceChildren();
    if (shown.length) drawHeadings(visible, shown);
    const lines = shown.map((row) => drawRow(row, visible));
    makeOneTabStop(lines, "ArrowUp", "ArrowDown");
    const isPartial = rows.length < data.total;
    const range = shown.length ? `${start + 1} to ${start + shown.length} of ${matching.length}` : "No row matches";
    byId("range").textContent = isPartial ? `${range} (the page holds ${rows.length} of ${data.total} rows)` : range;
    byId("previous").disabled = page === 0;
    byId("next").disabled = start + PAGE_SIZE >= matching.length;
    fit();
    history.replaceState(view, "");
  }

  // Folds the labels into the one column "point" if their own columns would push a result out of view.
  function fit() {
    const last = [...head.querySelectorAll(".result")].at(-1);
    const scrolled = frame.scrollLeft;
    table.classList.remove("folded");
    table.classList.toggle("folded", !!last && last.offsetLeft + last.offsetWidth > frame.clientWidth);
    frame.scrollLeft = scrolled;
    makeOneTabStop([...head.querySelectorAll("button")], "ArrowLeft", "ArrowRight");
  }

  // Lets Tab pass these elements in one step, and two arrow keys, Home and End move among those that are drawn.
  function makeOneTabStop(all, back, forward) {
    const elements = all.filter((element) => element.offsetParent);
    const choose = (chosen) => all.forEach((element) => (element.tabIndex = element === chosen ? 0 : -1));
    choose(elements[0]);
    elements.forEach((element, index) => {
      element.onfocus = () => choose(element);
      element.onkeydown = (event) => {
        const target = { [back]: index - 1, [forward]: index + 1, Home: 0, End: elements.length - 1 }[event.key];
        if (target === undefined || event.altKey || event.metaKey || event.ctrlKey) return;
        event.preventDefault();
        elements[target]?.focus();
      };
    });
  }

  const cellClass = (column) => `${column.role}${column.isNumeric ? " number" : ""}`;

  function drawHeadings(visible, shown) {
    const addButton = (heading, parent, column) => {
      const button = add(parent, "button", column.title);
      button.dataset.column = column.index;
      if (view.sortBy === column.index) heading.ariaSort = button.dataset.sort = view.direction > 0 ? "ascending" : "descending";
      button.onclick = () => {
        update({ sortBy: column.index, direction: view.sortBy === column.index ? -view.direction : 1 });
        [...head.querySelectorAll(`[data-column="${column.index}"]`)].find((one) => one.offsetParent)?.focus();
      };
    };
    const line = add(head, "tr");
    const point = add(line, "th", "", "point");
    const names = add(point, "div");
    const naming = new Set(shown.flatMap(namingLabels));
    for (const column of [task, ...labels.filter((label) => naming.has(label))]) addButton(point, names, column);
    for (const column of visible) {
      const heading = add(line, "th", "", cellClass(column));
      addButton(heading, heading, column);
    }
    add(line, "th", "", "rest");
  }

  // Fills a cell with several columns' values, each after its title.
  function addPairs(box, row, among) {
    for (const column of among) {
      const pair = add(box, "span");
      add(pair, "small", `${column.title}=`);
      pair.append(document.createElement("wbr"), column.text(row));
    }
  }

  function drawRow(row, visible) {
    const line = add(body, "tr");
    line.dataset.status = row.status;
    line.ariaExpanded = false;
    const point = add(add(line, "td", "", "point"), "div");
    add(point, "b", task.text(row));
    addPairs(point, row, namingLabels(row));
    for (const column of visible) add(line, "td", column.text(row), cellClass(column));
    addPairs(add(add(line, "td", "", "rest"), "div"), row, withRole("other").filter((column) => column.text(row)));
    line.addEventListener("click", () => toggleDetail(line, row));
    line.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      toggleDetail(line, row);
    });
    // The browser scrolls sideways to a focused row that is wider than its frame.
    line.addEventListener("focus", () => {
      const scrolled = frame.scrollLeft;
      requestAnimationFrame(() => (frame.scrollLeft = scrolled));
    });
    return line;
  }

  function toggleDetail(line, row) {
    line.ariaExpanded = line.ariaExpanded !== "true";
    if (line.ariaExpanded === "false") {
      line.nextSibling.querySelectorAll(".samples").forEach((chart) => Plotly.purge(chart));
      line.nextSibling.remove();
      return;
    }
    const detail = Object.assign(document.createElement("tr"), { className: "detail-row" });
    line.after(detail);
    const box = add(Object.assign(add(detail, "td"), { colSpan: line.cells.length }), "div");
    if (row.message) add(box, "pre", row.message);
    if (row.printed) {
      add(box, "strong", "printed");
      add(box, "pre", row.printed, "printed");
    }
    if (row.samples.length) drawSamples(add(box, "div", "", "samples"), row);
    for (const [purpose, start, note] of row.commands) {
      add(box, "strong", purpose);
      add(box, "pre", `${start} ${row.axes}`.trimEnd(), "command");
      if (note) add(box, "p", note, "note");
    }
    const facts = add(box, "dl", "", "facts");
    const foldedAway = table.classList.contains("folded") ? labels.filter((label) => !namingLabels(row).includes(label)) : [];
    for (const column of [...foldedAway, ...withRole("detail")].filter((one) => one.text(row))) {
      const fact = add(facts, "div");
      add(fact, "dt", column.title);
      add(fact, "dd", column.text(row));
    }
    // Show the whole box if the window is tall enough, and otherwise its top.
    box.scrollIntoView({ block: "nearest", inline: "nearest" });
    box.firstChild.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  function drawSamples(element, row) {
    const longest = Math.max(...row.samples);
    const [scale, unit] = [[1, "s"], [1e-3, "ms"], [1e-6, "us"]].find(([size]) => longest >= size) ?? [1e-9, "ns"];
    const trace = { x0: 1, y: row.samples.map((time) => time / scale), mode: "markers", marker: { color: "#1a80c4" } };
    const part = row.samples.length < row.sampleCount ? `${row.samples.length} of ` : "";
    const layout = {
      height: 220,
      xaxis: { title: { text: `${part}${row.sampleCount} samples, in the order taken` } },
      yaxis: { title: { text: `time (${unit})` } },
    };
    const point = [task, ...labels].filter((column) => column.text(row)).map((column) => `${column.title}=${column.text(row)}`);
    drawFigure(element, { data: [trace], layout }, "Samples", point.join(" "));
  }

  // A link with `data-filter` leads to the rows that its filter matches. An empty one leaves the filter alone.
  for (const link of document.querySelectorAll("a[data-filter]")) {
    link.onclick = (event) => {
      event.preventDefault();
      history.pushState(view, "", "#rows");
      if (link.dataset.filter) update({ filter: link.dataset.filter });
      frame.scrollLeft = 0;
      (body.rows[0] ?? byId("filter")).focus({ preventScroll: true });
      if (link.dataset.filter && matching.length === 1) body.rows[0].click();
      byId("rows").scrollIntoView();
    };
  }
  byId("filter").oninput = () => update({ filter: byId("filter").value });
  byId("filter").onkeydown = (event) => {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    body.rows[0]?.focus();
  };
  for (const [id, other, step] of [["previous", "next", -1], ["next", "previous", 1]]) {
    byId(id).onclick = () => {
      showPage(view.page + step);
      if (byId(id).disabled) byId(other).focus();
    };
  }
  // A link to another section makes an entry without a state, which then takes the present one.
  addEventListener("popstate", ({ state }) => {
    if (state && JSON.stringify(state) !== JSON.stringify(view)) update(state);
    else history.replaceState(view, "");
  });
  addEventListener("resize", fit);
  update(history.state ?? {});
}
