"use strict";

const findings = [...document.querySelectorAll(".finding")];
const filters = document.querySelector("nav");

async function copy(button) {
  const command = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // Pages served over plain HTTP have no clipboard.
    getSelection().selectAllChildren(command);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function searchable(finding) {
  const ids = [...finding.querySelectorAll("[title]")].map((element) => element.title);
  return [finding.textContent, ...ids].join(" ").toLowerCase();
}

let texts;
function filter() {
  texts ??= findings.map(searchable);
  const wanted = filters.querySelector("input").value.trim().toLowerCase();
  const kinds = [...filters.querySelectorAll("[aria-pressed=true]")].map((b) => b.dataset.kind);
  findings.forEach((finding, index) => {
    const rightKind = !kinds.length || kinds.includes(finding.dataset.kind);
    finding.hidden = !(rightKind && texts[index].includes(wanted));
  });
  const shown = findings.filter((finding) => !finding.hidden).length;
  filters.querySelector("output").value = wanted || kinds.length ? `${shown} of ${findings.length}` : "";
}

function openLinked() {
  const linked = document.getElementById(location.hash.slice(1));
  if (linked?.matches(".finding")) linked.open = true;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches(".copy")) {
    copy(button);
  } else if (button) {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    filter();
  }
});

if (filters) {
  filters.hidden = false;
  filters.addEventListener("input", filter);
}
addEventListener("hashchange", openLinked);
openLinked();
