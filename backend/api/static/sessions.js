// The Sessions view: the latest logged sessions, and the graph of the selected one.

import { fetchSession, requestJson } from "./api.js";
import { addSubmitHandler, createElement, createLinkButton, createMutedText, getElement, renderList } from "./dom.js";
import { renderSessionGraph } from "./graph.js";

export async function showSessionsView() {
  const { sessions } = await requestJson("sessions");
  renderList("sessions", sessions.map(createSessionItem), createMutedText("No searches are logged yet.", "li"));
  if (sessions.length > 0) {
    await openSession(getElement("session-id").value || sessions[0].id);
  }
}

function createSessionItem(session) {
  const button = createLinkButton(session.queries.join(" → "), () => openSession(session.id));
  const latestTime = createElement("small", {}, new Date(session.latest).toLocaleString());
  return createElement("li", {}, button, latestTime);
}

async function openSession(sessionId) {
  getElement("session-id").value = sessionId;
  const session = await fetchSession(sessionId);
  renderSessionGraph(getElement("session-graph"), session);
  getElement("symbolic").textContent = session.symbolic;
}

addSubmitHandler("session-form", () => openSession(getElement("session-id").value));
