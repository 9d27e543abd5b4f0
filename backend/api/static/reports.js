// The Reports view: the latest evaluation and the latest nightly job.

import { requestJson } from "./api.js";
import { createElement, createMutedText, getElement } from "./dom.js";

export async function showReportsView() {
  const { evaluation, nightly } = await requestJson("reports");
  const evaluationContent = evaluation ? createEvaluationReport(evaluation) : createPlaceholder("evaluate");
  const nightlyContent = nightly ? createNightlyReport(nightly) : createPlaceholder("nightly DIR");
  getElement("evaluation").replaceChildren(...evaluationContent);
  getElement("nightly").replaceChildren(...nightlyContent);
}

function createPlaceholder(command) {
  return [createMutedText(`There is no report yet; run “trailrank ${command}”.`)];
}

function createEvaluationReport(report) {
  const { metric, baseline } = report;
  const { rankers, searches, visitors } = report.slices.all;
  const rows = Object.entries(rankers).map(([ranker, metrics]) => {
    const { mean, gain } = metrics[metric];
    return [ranker, mean?.toFixed(3), ranker === baseline ? "" : createGainCell(gain)];
  });
  const summary = `${searches} searches by ${visitors} visitors, from ${report.first_search} to ${report.last_search}.`;
  const header = ["Ranker", metric, `Gain over ${baseline}, with its 95% confidence interval`];
  return [createMutedText(summary), createTable(header, rows)];
}

/** Formats a gain over the baseline, in color if its confidence interval excludes zero. */
function createGainCell({ mean, interval }) {
  if (!interval) {
    return formatSigned(mean ?? 0);
  }
  const [lowerBound, upperBound] = interval;
  let className = "";
  if (lowerBound > 0) {
    className = "better";
  } else if (upperBound < 0) {
    className = "worse";
  }
  const text = `${formatSigned(mean)} [${formatSigned(lowerBound)}, ${formatSigned(upperBound)}]`;
  return createElement("span", { className }, text);
}

function createNightlyReport({ started, ended, steps, problems }) {
  const hasFailed = problems.length > 0;
  let status = "is still running, or was killed";
  if (hasFailed) {
    status = "failed";
  } else if (ended) {
    status = "succeeded";
  }
  const summary = createElement("p", { className: hasFailed ? "worse" : "muted" }, `The job of ${started} ${status}.`);
  return [summary, createTable(["Step", "Outcome"], Object.entries(steps))];
}

function createTable(header, rows) {
  const bodyRows = rows.map((cells) => createTableRow("td", cells));
  const table = createElement("table", {}, createTableRow("th", header), ...bodyRows);
  // tabIndex lets keyboard users scroll a wide table.
  return createElement("div", { className: "scrollable", tabIndex: 0 }, table);
}

function createTableRow(cellTagName, cells) {
  return createElement("tr", {}, ...cells.map((cell) => createElement(cellTagName, {}, cell)));
}

function formatSigned(value) {
  return `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(3)}`;
}
