// Draws each figure when it nears the window, so that a page with many opens at once.
"use strict";

function drawFigure(element, figure) {
  const axis = { automargin: true, gridcolor: "#eceef2", zerolinecolor: "#c9ced6", ticklabelstandoff: 4, title: { standoff: 8 } };
  const template = {
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: "#374151" },
      margin: { l: 10, r: 16, t: 24, b: 10 },
      legend: { orientation: "h", x: 0, y: 1.04, yanchor: "bottom", font: { size: 11 } },
      hovermode: "closest",
      hoverlabel: { align: "left", bgcolor: "white", font: { color: "#111827" } },
      xaxis: axis,
      yaxis: axis,
    },
  };
  // Naming the buttons keeps out any that would send the chart elsewhere.
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  return Plotly.newPlot(element, figure.data, { ...figure.layout, template }, config);
}

{
  const figures = JSON.parse(document.getElementById("figure-data").textContent);
  const waiting = new Set(document.querySelectorAll("[data-figure]"));
  const draw = (element) => waiting.delete(element) && drawFigure(element, figures[element.dataset.figure]);
  const observer = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
    { rootMargin: "800px" },
  );
  waiting.forEach((element) => observer.observe(element));
  addEventListener("beforeprint", () => waiting.forEach(draw));
}
