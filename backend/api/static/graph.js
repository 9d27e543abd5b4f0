// Renders graphs with Cytoscape.js.

const MAX_LABEL_LENGTH = 48;
const PADDING_PX = 20;
const COLUMN_WIDTH_PX = 145;
const DOCUMENT_ROW_Y_PX = 110;

/** Replaces the graph in `container`, and returns the Cytoscape instance, which is also `container.graph`. */
export function renderGraph(container, { nodes, edges }, layout) {
  container.graph?.destroy();
  const labeledNodes = nodes.map((node) => ({ ...node, label: truncateLabel(node.text) }));
  const graph = cytoscape({
    container,
    elements: [...labeledNodes, ...edges].map((data) => ({ data })),
    style: buildStylesheet(),
    layout: { padding: PADDING_PX, ...layout },
    maxZoom: 1.15,
    userZoomingEnabled: false,
  });
  graph.on("resize", () => graph.fit(undefined, PADDING_PX));
  container.graph = graph;
  container.ariaLabel = `A graph of ${nodes.length} nodes and ${edges.length} edges`;
  return graph;
}

export function renderSessionGraph(container, session) {
  const nodes = session.nodes.map((node) => ({ ...node, text: node.text || node.doc_id }));
  const layout = { name: "preset", positions: computeSessionPositions(session) };
  renderGraph(container, { nodes, edges: session.edges }, layout);
}

/** Lays the queries out in time order from left to right, each centered above the documents first clicked for it. */
function computeSessionPositions({ nodes, edges }) {
  const positions = {};
  let firstColumn = 0;
  for (const query of nodes.filter((node) => node.type === "query")) {
    const clicks = edges.filter((edge) => edge.type === "click" && edge.source === query.id);
    const newDocumentIds = clicks.map((edge) => edge.target).filter((nodeId) => !positions[nodeId]);
    const columnCount = Math.max(newDocumentIds.length, 1);
    positions[query.id] = { x: COLUMN_WIDTH_PX * (firstColumn + (columnCount - 1) / 2), y: 0 };
    for (const [index, nodeId] of newDocumentIds.entries()) {
      positions[nodeId] = { x: COLUMN_WIDTH_PX * (firstColumn + index), y: DOCUMENT_ROW_Y_PX };
    }
    firstColumn += columnCount;
  }
  return positions;
}

function truncateLabel(text) {
  return text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH)}…` : text;
}

function buildStylesheet() {
  const stylesBySelector = {
    node: {
      label: "data(label)",
      width: 22,
      height: 22,
      "background-color": getThemeColor("--query"),
      color: getThemeColor("--text"),
      "font-size": 13,
      "text-wrap": "wrap",
      "text-max-width": 125,
      "text-background-color": getThemeColor("--page"),
      "text-background-opacity": 0.85,
    },
    "node[type = 'query']": { "text-margin-y": -4, "font-weight": "bold" },
    "node[type = 'document']": {
      shape: "round-rectangle",
      "background-color": getThemeColor("--document"),
      "text-valign": "bottom",
      "text-margin-y": 4,
    },
    edge: { width: 2, "curve-style": "bezier", "target-arrow-shape": "triangle", ...buildEdgeColors("--muted") },
    "edge[type = 'click']": buildEdgeColors("--document"),
    "edge[type = 'query_transition']": buildEdgeColors("--query"),
    "edge[type = 'document_transition']": { "line-style": "dashed", "target-arrow-shape": "none" },
  };
  return Object.entries(stylesBySelector).map(([selector, style]) => ({ selector, style }));
}

function buildEdgeColors(cssVariable) {
  const color = getThemeColor(cssVariable);
  return { "line-color": color, "target-arrow-color": color };
}

function getThemeColor(cssVariable) {
  return getComputedStyle(document.documentElement).getPropertyValue(cssVariable);
}
