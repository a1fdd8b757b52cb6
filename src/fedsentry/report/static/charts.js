// Draws each .chart from the option that charts.py put on it, and saves figures.
// What is here depends on the screen: colours, the room for legends, and the keyboard.
"use strict";

const FONT = "Arial, Helvetica, sans-serif";
const SAVED_WIDTH = 720;
const drawn = new WeakMap(); // element -> what it was last drawn from
const inView = new WeakSet();
const darkness = matchMedia("(prefers-color-scheme: dark)");

function legendHeight(names, width) {
  let rows = 1;
  let used = 0;
  for (const { name } of names) {
    const item = Math.min(echarts.format.getTextRect(name, `12px ${FONT}`).width, width - 50) + 29;
    if (used && used + item > width - 12) [rows, used] = [rows + 1, 0];
    used += item + 12;
  }
  return rows * 24 + 8;
}

// An element, not markup, so that names stay text.
function cellTip({ xAxis, yAxis, visualMap }, [x, y, value, , words]) {
  const tip = document.createElement("div");
  const found = words ?? visualMap.pieces?.find((piece) => piece.value === value).label ?? value;
  tip.textContent = `${yAxis.data[y]}, ${xAxis.name} ${xAxis.data[x]}: ${found}`;
  return tip;
}

// The option for `width` in the colours that apply at `themed`, with a heading if it is to be saved.
function layOut(element, width, themed, heading) {
  const style = getComputedStyle(themed);
  const colour = (name) => (name.startsWith("--") ? style.getPropertyValue(name).trim() : name);
  const { option, height, least_width: least = 0 } = JSON.parse(element.dataset.chart, (key, value) =>
    !/color$/i.test(key) ? value : Array.isArray(value) ? value.map(colour) : colour(value),
  );
  const [ink, faint, rule, card] = ["--ink", "--faint", "--rule", "--card"].map(colour);
  const narrow = width < 420 && option.yAxis.data?.some((name) => name.length > 18);
  const columns = option.xAxis.data?.length;
  // A matrix that cannot hold its numbers goes without them before it takes to scrolling.
  if (width < least && !heading && 150 + 8 * columns <= width) {
    option.series[0].label.show = false;
    if (option.xAxis.axisLabel.rotate) Object.assign(option.xAxis.axisLabel, { rotate: 90, fontSize: 9 });
  } else {
    width = Math.max(width, least);
  }
  let top = heading ? 34 : 0;
  const key = { top, left: 0, textStyle: { color: ink } };
  if (option.legend) {
    Object.assign(key.textStyle, { width: width - 50, overflow: "truncate" });
    Object.assign(option.legend, key, { selectedMode: false, itemWidth: 24, itemHeight: 10, itemGap: 12 });
    top += legendHeight(option.legend.data, width);
  } else if (option.visualMap) {
    Object.assign(option.visualMap, key, { padding: 5 });
    top += 30;
  }
  if (option.yAxis.type === "category") {
    Object.assign(option.yAxis.axisLabel, { width: Math.min(width * 0.45, 220) }, narrow && { fontSize: 9.5 });
  }
  if (option.series[0].type === "heatmap") option.tooltip.formatter = (cell) => cellTip(option, cell.value);
  Object.assign(option.tooltip, {
    confine: true, backgroundColor: card, borderColor: rule, textStyle: { color: ink, fontSize: 13 },
    extraCssText: "max-width: 280px; white-space: normal; overflow-wrap: anywhere",
  });
  Object.assign(option, {
    animation: false,
    backgroundColor: card,
    textStyle: { fontFamily: FONT },
    grid: { top: top + 6, left: 6, right: 14, bottom: 6, outerBoundsMode: "same", outerBoundsContain: "all" },
    ...(heading && { title: { text: heading, left: 0, top: 4, textStyle: { color: ink, fontSize: 15 } } }),
  });
  const axis = {
    axisLabel: { color: faint }, nameTextStyle: { color: faint },
    axisLine: { lineStyle: { color: rule } }, splitLine: { lineStyle: { color: rule } },
  };
  const theme = { categoryAxis: axis, valueAxis: { ...axis, axisLabel: { color: faint, hideOverlap: true } } };
  return { option, theme, size: { width, height: height + top } };
}

// Lines grow to the height of the chart beside them.
function heightBeside(element) {
  const figure = element.closest("figure");
  const beside = [figure.previousElementSibling, figure.nextElementSibling]
    .find((each) => each?.offsetTop === figure.offsetTop)?.querySelector(".chart");
  return beside ? Math.min(JSON.parse(beside.dataset.chart).height + 10, 480) : 0;
}

function draw(element) {
  const width = element.parentElement.clientWidth;
  const source = [width, darkness.matches, element.dataset.chart].join();
  if (drawn.get(element) === source) return;
  drawn.set(element, source);
  const { option, theme, size } = layOut(element, width, element);
  if (option.series[0].type === "line") size.height = Math.max(size.height, heightBeside(element));
  echarts.dispose(element);
  Object.assign(element.style, { width: `${size.width}px`, height: `${size.height}px` });
  echarts.init(element, theme, size).setOption(option);
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    inView[isIntersecting ? "add" : "delete"](target);
    if (isIntersecting) draw(target);
  }
}, { rootMargin: "200px" });

// One at a time, so that the page answers meanwhile. A chart out of sight is redrawn when it comes into view.
async function drawCharts(evenUnseen = false) {
  for (const element of document.querySelectorAll(".chart")) {
    watcher.observe(element);
    if (element.isConnected && (evenUnseen || inView.has(element) || !drawn.has(element))) {
      draw(element);
      await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
    }
  }
}

function save(figure, format) {
  const heading = figure.querySelector("h3").textContent;
  const paper = document.body.appendChild(Object.assign(document.createElement("div"), { className: "paper" }));
  const { option, theme, size } = layOut(figure.querySelector(".chart"), SAVED_WIDTH, paper, heading);
  const how = format === "svg" ? { renderer: "svg", ssr: true } : { devicePixelRatio: 3 };
  const chart = echarts.init(paper, theme, { ...size, ...how });
  chart.setOption(option);
  const href = format === "svg"
    ? `data:image/svg+xml;charset=utf-8,${encodeURIComponent(chart.renderToSVGString())}`
    : chart.getDataURL({ pixelRatio: 3 });
  chart.dispose();
  paper.remove();
  const download = `${heading.toLowerCase().replace(/[^a-z0-9]+/g, "-")}.${format}`;
  Object.assign(document.createElement("a"), { href, download }).click();
}

// Arrow keys move the tooltip: left and right by one value, Page Up and Page Down by ten.
function readByKey(event) {
  const element = event.target.querySelector(":scope > .chart");
  const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10 }[event.key];
  const chart = element && echarts.getInstanceByDom(element);
  if (!chart || !step) return;
  event.preventDefault();
  const { type, data } = JSON.parse(element.dataset.chart).option.series[0];
  element.place = Math.max(0, Math.min(data.length - 1, (element.place ?? -1) + step));
  let where = { seriesIndex: 0, dataIndex: element.place };
  if (type === "line") {
    // By pixel, just inside the grid: the first line may have a gap here, or lie on the very edge.
    const x = chart.convertToPixel({ xAxisIndex: 0 }, data[element.place][0]);
    where = { x: x + (element.place ? -0.01 : 0.01), y: chart.getHeight() - 100 };
  }
  chart.dispatchAction({ type: "showTip", ...where });
  element.lastElementChild.scrollIntoView({ block: "nearest", inline: "nearest" });
}

document.addEventListener("click", ({ target }) => {
  if (target.dataset.save) save(target.closest("figure"), target.dataset.save);
});
document.addEventListener("keydown", readByKey);
document.addEventListener("focusout", ({ target }) => {
  const element = target.querySelector(":scope > .chart");
  if (element) echarts.getInstanceByDom(element)?.dispatchAction({ type: "hideTip" });
});
addEventListener("resize", () => drawCharts(true));
darkness.addEventListener("change", () => drawCharts(true));
drawCharts();
