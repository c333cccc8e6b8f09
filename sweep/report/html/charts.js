// Draws each figure when it is about to scroll into view, so that a page with many figures opens quickly.
"use strict";

// Returns the layout with the colours of the page's current light or dark theme.
function themed(layout) {
  const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
  const axis = { automargin: true, gridcolor: colour("line"), zerolinecolor: colour("edge"), ticklabelstandoff: 4, title: { standoff: 8 } };
  const whiskers = [{ error_x: { color: colour("ink") } }];
  const template = {
    data: { bar: whiskers, scatter: whiskers },
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: colour("ink") },
      paper_bgcolor: colour("paper"),
      plot_bgcolor: colour("paper"),
      margin: { l: 10, r: 16, t: 24, b: 10 },
      legend: { orientation: "h", x: 0, y: 1.04, yanchor: "bottom", font: { size: 11 } },
      hovermode: "closest",
      hoverlabel: { align: "left", bgcolor: colour("paper"), font: { color: colour("ink") } },
      xaxis: axis,
      yaxis: axis,
    },
  };
  return { ...layout, template };
}

// Downloads a chart as a PNG. The title is added here, since on the page it is HTML outside the chart.
function savePicture(element, title, subtitle, name) {
  const escape = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  const place = { x: 0.01, xref: "container", y: 0.96, yref: "container", yanchor: "top" };
  const layout = {
    ...element.layout,
    title: { text: escape(title), subtitle: { text: escape(subtitle) }, ...place },
    margin: { t: 130 },
  };
  const filename = `${name} ${title}`.match(/[\p{L}\p{N}_]+/gu).join("-").slice(0, 120);
  const size = { width: 1000, height: element.layout.height + 130, scale: 2 };
  Plotly.downloadImage({ data: element.data, layout }, { format: "png", filename, ...size });
}

function drawFigure(element, figure, title, subtitle, name = subtitle) {
  const save = { name: "save", title: "Save as PNG", icon: Plotly.Icons.camera, click: () => savePicture(element, title, subtitle, name) };
  // List the buttons explicitly, to exclude any that would upload the chart.
  const config = { responsive: true, displaylogo: false, modeBarButtons: [[save, "resetScale2d"]] };
  return Plotly.newPlot(element, figure.data, themed(figure.layout), config);
}

{
  const figures = JSON.parse(document.getElementById("figure-data").textContent);
  const waiting = new Set(document.querySelectorAll("[data-figure]"));
  const draw = (element) => {
    if (!waiting.delete(element)) return;
    const { title, task, name } = element.closest(".panels").dataset;
    const panel = element.parentNode.querySelector("figcaption")?.textContent;
    drawFigure(element, figures[element.dataset.figure], panel ? `${title}, ${panel}` : title, task, name);
  };
  const observer = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
    { rootMargin: "800px" },
  );
  waiting.forEach((element) => observer.observe(element));
  addEventListener("beforeprint", () => waiting.forEach(draw));
  matchMedia("screen and (prefers-color-scheme: dark)").addEventListener("change", () =>
    document.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.relayout(chart, themed({}))),
  );
}
