// The client of the REST API.

import { getElement } from "./dom.js";

const TIMEOUT_MS = 60_000;
const KEY_STORAGE_NAME = "key";

/** Stores the admin key until the tab is closed. */
export function saveAdminKey(adminKey) {
  sessionStorage.setItem(KEY_STORAGE_NAME, adminKey);
}

/** Requests `/v1/{path}`, with POST if there is a `body`, and returns the JSON response. */
export async function requestJson(path, body) {
  const adminKey = sessionStorage.getItem(KEY_STORAGE_NAME);
  const headers = { "content-type": "application/json" };
  if (adminKey) {
    headers.authorization = `Bearer ${adminKey}`;
  }
  const response = await fetch(`../v1/${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (response.ok) {
    return response.json();
  }
  if (response.status === 401 || response.status === 403) {
    getElement("key-form").hidden = false;
    getElement("key").focus();
    throw new Error(adminKey ? "That is not the admin key." : "Enter the admin key to continue.");
  }
  throw new Error(await readErrorMessage(response));
}

export function fetchSession(sessionId) {
  return requestJson(`sessions/${encodeURIComponent(sessionId)}`);
}

async function readErrorMessage(response) {
  try {
    const { detail } = await response.json();
    return Array.isArray(detail) ? detail.map((error) => error.msg).join(" ") : detail;
  } catch {
    return `The server responded with status ${response.status}.`;
  }
}
