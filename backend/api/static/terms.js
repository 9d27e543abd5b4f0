// The Related terms view: a term's related terms and facts. Clicking a term looks that term up.

import { requestJson } from "./api.js";
import {
  addSubmitHandler,
  createElement,
  createLinkButton,
  createMutedText,
  getElement,
  renderList,
  withErrorBanner,
} from "./dom.js";
import { renderGraph } from "./graph.js";

const MAX_LOOKUPS = 4;
const MAX_FACTS = 10;
const GRAPH_LAYOUT = { name: "cose", animate: false, nodeDimensionsIncludeLabels: true, idealEdgeLength: 50 };

/** The lookups that the graph displays, oldest first, each as `{ term, relatedTerms }`. */
let lookups = [];

export function showTermsView() {
  renderTermGraph();
}

async function lookUpTerm(term) {
  getElement("term").value = term;
  const [{ terms }, { facts }] = await Promise.all([
    requestJson("knowledge/related", { query: term, via: getElement("via").value || null }),
    requestJson(`knowledge/facts?${new URLSearchParams({ term, limit: MAX_FACTS })}`),
  ]);
  // Sort again, because JavaScript objects list integer-like keys first.
  const scoredTerms = Object.entries(terms)
    .map(([text, score]) => ({ text, score }))
    .sort((left, right) => right.score - left.score);

  const termsPlaceholder = createMutedText("No other term occurs with it in at least two documents.", "div");
  const factsPlaceholder = createMutedText("No facts. Run “trailrank knowledge extract” to extract them.", "li");
  renderList("related", scoredTerms.map(createTermItem), termsPlaceholder);
  renderList("facts", facts.map(createFactItem), factsPlaceholder);

  lookups = lookups.filter((lookup) => lookup.term !== term);
  lookups.push({ term, relatedTerms: scoredTerms.map(({ text }) => text) });
  lookups = lookups.slice(-MAX_LOOKUPS);
  renderTermGraph();
  getElement("related").querySelector("button")?.focus({ preventScroll: true });
}

function createTermItem({ text, score }) {
  const button = createLinkButton(text, () => lookUpTerm(text));
  return createElement("li", {}, button, createElement("span", { className: "badge muted" }, score.toFixed(3)));
}

function createFactItem(fact) {
  const source = fact.by_hand ? "Added manually" : fact.sources[0]?.sentence;
  const triple = `${fact.subject} → ${fact.relation} → ${fact.object}`;
  return createElement("li", {}, triple, createElement("small", {}, source));
}

function renderTermGraph() {
  const lookedUpTerms = new Set(lookups.map(({ term }) => term));
  const allTerms = [...new Set(lookups.flatMap(({ term, relatedTerms }) => [term, ...relatedTerms]))];
  const getNodeId = (term) => `t${allTerms.indexOf(term)}`;

  // The node types only select the styles of the session graph.
  const nodes = allTerms.map((term) => ({
    id: getNodeId(term),
    text: term,
    type: lookedUpTerms.has(term) ? "query" : "document",
  }));
  const edges = lookups.flatMap(({ term, relatedTerms }) =>
    relatedTerms.map((relatedTerm) => ({ source: getNodeId(term), target: getNodeId(relatedTerm) })),
  );
  const graph = renderGraph(getElement("terms-graph"), { nodes, edges }, GRAPH_LAYOUT);
  const onNodeTap = withErrorBanner((event) => lookUpTerm(event.target.data("text")));
  graph.on("tap", "node", onNodeTap);
}

addSubmitHandler("terms-form", () => {
  lookups = [];
  return lookUpTerm(getElement("term").value);
});
