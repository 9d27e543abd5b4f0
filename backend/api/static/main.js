// The entry point: routes the URL's fragment to a view.

import { saveAdminKey } from "./api.js";
import { addSubmitHandler, getElement, withErrorBanner } from "./dom.js";
import { showReportsView } from "./reports.js";
import { showSearchView } from "./search.js";
import { showSessionsView } from "./sessions.js";
import { showTermsView } from "./terms.js";

const VIEWS = {
  search: showSearchView,
  sessions: showSessionsView,
  terms: showTermsView,
  reports: showReportsView,
};

async function showCurrentView() {
  const fragment = location.hash.slice(1);
  const currentName = Object.hasOwn(VIEWS, fragment) ? fragment : "search";
  for (const name of Object.keys(VIEWS)) {
    getElement(`${name}-view`).hidden = name !== currentName;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === currentName ? "page" : null;
  }
  getElement(`${currentName}-view`).querySelector("input")?.focus();
  await VIEWS[currentName]();
}

function submitAdminKey() {
  saveAdminKey(getElement("key").value.trim());
  const form = getElement("key-form");
  form.reset();
  form.hidden = true;
  return showCurrentView();
}

addSubmitHandler("key-form", submitAdminKey);
addEventListener("hashchange", withErrorBanner(showCurrentView));
withErrorBanner(showCurrentView)();
