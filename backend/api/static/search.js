// The Search view: the ranked hits beside the baseline order, the session graph and the LLM's prompt.

import { fetchSession, requestJson } from "./api.js";
import {
  addSubmitHandler,
  createElement,
  createLinkButton,
  createMutedText,
  getElement,
  withErrorBanner,
} from "./dom.js";
import { renderSessionGraph } from "./graph.js";

// A hit with several candidate sources is labeled with the first one listed here.
const SOURCE_LABELS = {
  session: "clicked earlier in this session",
  habit: "clicked by this user for this query",
  "query clicks": "clicked by other users for this query",
  "near queries": "clicked by other users for similar queries",
  words: "clicked by other users for these words",
  vectors: "similar embedding",
  expansion: "matches the expanded query",
  index: "matches the query terms",
};
const MODEL_LABELS = {
  prior: "clicks and text",
  counters: "LambdaMART",
  debiased: "click model",
  hexa: "graph network",
  hrnn: "user history",
  text: "cross-encoder",
  sequence: "fine-tuned cross-encoder",
  sgr: "language model",
};
const MIN_DISPLAYED_CONTRIBUTION = 0.05;
const MAX_EXAMPLE_QUERIES = 3;

let sessionId = null;

export async function showSearchView() {
  await refreshSessionGraph();
  if (!sessionId) {
    await showExampleQueries();
  }
}

async function runSearch() {
  const response = await requestJson("search", {
    query: getElement("query").value,
    session_id: sessionId,
    ranker: getElement("ranker").value,
    expand: getElement("expand").checked,
    explain: true,
  });
  sessionId = response.session_id;
  renderResponse(response);
  await refreshSessionGraph();
}

async function startNewSession() {
  sessionId = null;
  for (const id of ["hits", "baseline-hits", "prompt"]) {
    getElement(id).replaceChildren();
  }
  getElement("query").select();
  await showSearchView();
}

async function refreshSessionGraph() {
  const session = sessionId ? await fetchSession(sessionId) : { nodes: [], edges: [] };
  renderSessionGraph(getElement("search-graph"), session);
}

/** Suggests the first queries of the latest logged session that has more than one. */
async function showExampleQueries() {
  const { sessions } = await requestJson("sessions");
  // A search may have completed while the request was in flight.
  if (sessionId) {
    return;
  }
  const exampleSession = sessions.find((session) => session.queries.length > 1);
  const queries = exampleSession?.queries.slice(0, MAX_EXAMPLE_QUERIES) ?? [];
  const content = [createMutedText("Search, click a result, and search again.", "span")];
  for (const [index, query] of queries.entries()) {
    const button = createLinkButton(query, () => {
      getElement("query").value = query;
      return runSearch();
    });
    content.push(index === 0 ? " One visitor searched for " : ", then ", button);
  }
  getElement("search-status").replaceChildren(...content);
}

function renderResponse(response) {
  const { hits, explain } = response;
  const baselineHits = explain?.plain_order ?? hits;
  const explainedHits = hits.filter((hit) => hit.explain);

  const hitItems = hits.map((hit, index) => {
    const titleButton = createLinkButton(hit.title || hit.id, () => {
      return postClick(response.search_id, hit.id, index + 1, titleButton);
    });
    const explanation = hit.explain ? formatExplanation(hit, explainedHits) : SOURCE_LABELS.index;
    const badge = createRankChangeBadge(hit, index, baselineHits);
    return createElement("li", {}, titleButton, badge, createElement("small", {}, explanation));
  });
  const baselineItems = baselineHits.map((hit) => createElement("li", {}, hit.title || hit.id));
  getElement("hits").replaceChildren(...hitItems);
  getElement("baseline-hits").replaceChildren(...baselineItems);

  const isPromptUsed = explainedHits.some((hit) => "sgr" in hit.explain.contributions);
  getElement("prompt").textContent = explain?.prompt ?? "";
  getElement("prompt-note").textContent = isPromptUsed ? "" : "(not used in this ranking)";
  getElement("search-status").textContent = formatStatus(response);
}

async function postClick(searchId, docId, position, titleButton) {
  const click = { type: "click", search_id: searchId, doc_id: docId, position };
  const { loaded } = await requestJson("events", { events: [click] });
  if (loaded) {
    titleButton.after(createBadge("clicked"));
  }
  await refreshSessionGraph();
  getElement("search-status").textContent = "The click is in the graph. Search again to see what it changes.";
}

function formatStatus({ hits, explain, degraded }) {
  const sentences = [hits.length > 0 ? "Click a result, then search again." : "No results."];
  const expansionTerms = Object.keys(explain?.added_terms ?? {});
  if (expansionTerms.length > 0) {
    sentences.push(`Expansion terms: ${expansionTerms.join(", ")}.`);
  }
  if (degraded.length > 0) {
    sentences.push(`Skipped stages: ${degraded.join(", ")}.`);
  }
  return sentences.join(" ");
}

/**
 * Describes the hit's candidate source and its score contributions.
 * Only differences between scores are meaningful, so each contribution is relative to its mean over `pageHits`.
 */
function formatExplanation(hit, pageHits) {
  const source = Object.keys(SOURCE_LABELS).find((name) => name in hit.explain.sources);
  const labels = source ? [SOURCE_LABELS[source]] : [];
  for (const [model, contribution] of Object.entries(hit.explain.contributions)) {
    const total = pageHits.reduce((sum, pageHit) => sum + pageHit.explain.contributions[model], 0);
    const difference = contribution - total / pageHits.length;
    if (Math.abs(difference) >= MIN_DISPLAYED_CONTRIBUTION) {
      const sign = difference > 0 ? "+" : "−";
      labels.push(`${MODEL_LABELS[model] ?? model}\u00a0${sign}${Math.abs(difference).toFixed(1)}`);
    }
  }
  return labels.join(" · ");
}

/** Returns a badge for the hit's change in rank from the baseline order, or null if there is no change. */
function createRankChangeBadge(hit, index, baselineHits) {
  const baselineIndex = baselineHits.findIndex((baselineHit) => baselineHit.id === hit.id);
  if (baselineIndex < 0) {
    return createBadge("new", "better");
  }
  if (baselineIndex > index) {
    return createBadge(`up ${baselineIndex - index}`, "better");
  }
  if (baselineIndex < index) {
    return createBadge(`down ${index - baselineIndex}`, "worse");
  }
  return null;
}

function createBadge(text, colorClass = "") {
  return createElement("span", { className: `badge ${colorClass}` }, text);
}

addSubmitHandler("search-form", runSearch);
getElement("new-session").onclick = withErrorBanner(startNewSession);
