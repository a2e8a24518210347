// Shows one branch of one agent, a window of rows at a time. A session's text only ever becomes text nodes.
"use strict";

const STEP = 60, MOST_SHOWN = 400, MOST_HITS = 200;
const $ = (selector) => document.querySelector(selector);
const session = JSON.parse($("#data").textContent);
const agents = new Map(session.agents.map((agent) => [agent.id, agent]));
const [root] = session.agents, main = $("main");
const view = { agent: null, path: [], first: 0, end: 0, query: "", hits: [], hit: -1 };

function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function link(agent, row, classes, ...children) {
  const element = make("a", classes, ...children);
  element.href = `#${agent.id}${row ? `/${row.entry}` : ""}`;
  element.onclick = (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    go(agent, row);
  };
  return element;
}

function button(text, onclick, classes) {
  return Object.assign(make("button", classes, text), { onclick });
}

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const dates = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const when = (time) => (Math.abs(time) < 1e12 ? dates.format(time * 1000) : "");
const gist = (text) => text.slice(0, 400).replace(/\s+/g, " ").trim().slice(0, 160);

// The tree

for (const agent of session.agents) {
  agent.top = [];
  agent.rows.forEach((row, place) => {
    row.place = place;
    row.above = agent.rows[row.parent];
    row.below = [];
    (row.siblings = row.above ? row.above.below : agent.top).push(row);
    if (row.child && agents.has(row.child)) agents.get(row.child).origin ??= row;
  });
  // The newest row at or below each one ends the branch that it leads to.
  for (const row of agent.rows.toReversed()) {
    row.tip ??= row;
    if (row.above) row.above.tip ??= row.tip;
  }
}

function pathTo(row) {
  const path = [];
  for (; row; row = row.above) path.push(row);
  return path.reverse();
}

// Code

const keywords = (words) => `\\b(?:${words.replaceAll(" ", "|")})\\b`;
const QUOTED = /"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'/.source, NUMBER = /\b\d[\w.]*/.source;
const grammar = (rules) =>
  new RegExp(Object.entries(rules).map(([name, rule]) => `(?<${name}>${rule})`).join("|"), "gm");
const python = grammar({
  comment: "#.*",
  string: `(?:\\b[rbfRBF]{1,2})?(?:"""[^]*?"""|'''[^]*?'''|${QUOTED})`,
  keyword: "^[ \\t]*[%!@]+[\\w.]*|" + keywords(
    "and as assert async await break class continue def del elif else except finally for from global if " +
    "import in is lambda nonlocal not or pass raise return try while with yield True False None"),
  number: NUMBER,
  call: /\b[A-Za-z_]\w*(?=\()/.source,
});
const bash = grammar({
  comment: /(?<!\S)#.*/.source,
  string: QUOTED,
  keyword: "^%%\\w+|" + keywords("if then else elif fi for in do done while case esac export"),
  number: /\$\{?\w+\}?/.source,
  call: /(?<=^|[|;&] )[\w./-]+/.source,
});
const json = grammar({
  call: /"(?:\\.|[^"\\\n])*"(?=:)/.source, string: QUOTED, keyword: keywords("true false null"), number: NUMBER,
});
const GRAMMARS = new Map(Object.entries({ python, py: python, bash, sh: bash, shell: bash, json }));

function code(text, language) {
  if (language === "diff") return diff(text);
  const element = make("pre", "code"), rules = text.length < 50000 && GRAMMARS.get(language);
  let done = 0;
  for (const match of rules ? text.matchAll(rules) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    element.append(text.slice(done, match.index), make("span", kind, match[0]));
    done = match.index + match[0].length;
  }
  element.append(text.slice(done));
  return element;
}

function diff(text) {
  const lines = text.replace(/^--- .*\n\+\+\+ .*\n/, "").replace(/\n$/, "").split("\n");
  const kinds = { "+": "added", "-": "removed", "@": "hunk" };
  return make("pre", "", lines.map((line) => make("span", kinds[line[0]], `${line}\n`)));
}

// Rows

function prose(node) {
  if (typeof node === "string") return node;
  const [tag, ...children] = node;
  if (tag === "pre") return code(children[1], children[0]);
  const start = typeof children[0] === "number" ? { start: children.shift() } : {};
  return Object.assign(make(tag, "", children.map(prose)), start);
}

function wordsOf(node) {
  if (!Array.isArray(node)) return typeof node === "string" ? node : "";
  const words = node.slice(node[0] === "pre" ? 2 : 1).map(wordsOf).join("");
  return ["code", "em", "strong"].includes(node[0]) ? words : `${words}\n`;
}

function textOf(row) {
  const parts = [row.title, row.text, row.prose?.map(wordsOf).join(""), row.output, ...(row.labels ?? [])];
  return parts.filter(Boolean).join("\n");
}

function folded(element) {
  const text = element.textContent, lines = text.split("\n").length;
  if (lines <= 20 && text.length <= 2400) return element;
  const box = make("div", "long", element);
  box.append(button(lines > 20 ? `Show all ${number(lines)} lines` : "Show all", () => unfold(box)));
  return box;
}

function unfold(box) {
  box.className = "";
  box.lastChild.remove();
}

function bar(row, tag, title, ...more) {
  const entry = link(view.agent, row, "entry", `#${row.entry}`);
  if (row.time) entry.title = when(row.time);
  const labels = (row.labels ?? []).map((label) => make("span", "label", label));
  return make(tag, "bar", title && make("b", "", title), labels, more, make("span", "facts", row.facts), entry);
}

function contents(row) {
  const images = (row.images ?? []).map((src) => Object.assign(make("img"), { src, alt: "An image" }));
  const words = () => row.text && folded(make("div", "words", row.text));
  switch (row.kind) {
    case "user":
      return [bar(row, "div", view.agent.parent ? "Task" : "User", row.time && when(row.time)), words(), ...images];
    case "answer":
      return [make("div", "prose", row.prose.map(prose)), (row.facts || row.labels) && bar(row, "div")];
    case "cell":
      return [
        bar(row, "div", row.title, make("span", "status", row.status)),
        row.text && folded(code(row.text, row.language)),
        row.output && folded(make("pre", "output", row.output.trimEnd())),
        ...images,
      ];
    case "diff":
      return [bar(row, "div", row.title.replace(`${view.agent.cwd}/`, "")), folded(diff(row.text ?? ""))];
  }
  const child = agents.get(row.child), opener = child && link(child, null, "", `Open ${child.name} →`);
  if (!row.text) return [bar(row, "div", row.title, opener), ...images];
  const summary = bar(row, "summary", row.title, opener, make("span", "gist", gist(row.text)));
  const details = make("details", "", summary, words(), images);
  details.open = ["agent", "bad"].includes(row.kind);
  return [details];
}

function switcher(row) {
  const choices = row.siblings.map((each, place) =>
    button(`Branch ${place + 1}`, () => go(view.agent, each), each === row && "current"));
  return make("div", "switch", choices);
}

function draw(row) {
  const isEvent = !["user", "answer", "cell", "diff"].includes(row.kind);
  const classes = [row.kind, isEvent && "event", row.status && row.status !== "ok" && "failed"];
  const article = make("article", classes.filter(Boolean).join(" "), contents(row));
  return marked(make("div", "", row.siblings.length > 1 && switcher(row), article));
}

// The window of rows

function go(agent, row) {
  const hash = `#${agent.id}${row ? `/${row.entry}` : ""}`;
  if (location.hash !== hash) history.pushState(null, "", hash);
  show(agent, row);
}

function show(agent, row) {
  const isNew = agent !== view.agent || (row ? !view.path.includes(row) : view.path.at(-1) !== agent.rows.at(-1));
  if (isNew) {
    Object.assign(view, { agent, path: pathTo(row ? row.tip : agent.rows.at(-1)) });
    drawPlace();
    drawOutline();
  }
  const place = row ? view.path.indexOf(row) : 0;
  view.first = Math.max(0, place - STEP);
  view.end = Math.min(view.path.length, place + STEP);
  $("#rows").replaceChildren(...view.path.slice(view.first, view.end).map(draw));
  drawEdges();
  document.body.classList.remove("menu");
  main.scrollTop = 0;
  if (!row) return;
  const target = $("#rows").children[place - view.first].lastChild;
  target.classList.add("target");
  for (const each of target.querySelectorAll("details")) each.open = true;
  for (const each of target.querySelectorAll(".long:has(mark)")) unfold(each);
  const mark = target.querySelector("mark:not(.gist mark)");
  (mark ?? target).scrollIntoView({ block: mark ? "center" : "start" });
}

function extend(isLater) {
  const rows = $("#rows"), anchor = isLater ? rows.lastChild : rows.firstChild;
  const top = anchor.getBoundingClientRect().top;
  if (isLater) {
    const from = view.end;
    view.end = Math.min(view.path.length, from + STEP);
    rows.append(...view.path.slice(from, view.end).map(draw));
    for (; view.end - view.first > MOST_SHOWN; view.first++) rows.firstChild.remove();
  } else {
    const to = view.first;
    view.first = Math.max(0, to - STEP);
    rows.prepend(...view.path.slice(view.first, to).map(draw));
    for (; view.end - view.first > MOST_SHOWN; view.end--) rows.lastChild.remove();
  }
  drawEdges();
  main.scrollTop += anchor.getBoundingClientRect().top - top;
}

function drawEdges() {
  const later = view.path.length - view.end;
  Object.assign($("#earlier"), { hidden: !view.first, textContent: `${number(view.first)} earlier` });
  Object.assign($("#later"), { hidden: !later, textContent: `${number(later)} later` });
}

function drawPlace() {
  const { agent } = view, parent = agents.get(agent.parent), head = agent.rows.at(-1);
  const lines = [
    parent && [link(parent, agent.origin, "", `← ${parent.name}`), ` / ${agent.name} · ${agent.model}`],
    view.path.at(-1) !== head && ["This branch was left. ", link(agent, head, "", "Go to the current one.")],
    agent.damaged.length && `Damaged lines of the log are left out: ${agent.damaged.join(", ")}.`,
    !agent.rows.some((row) => row.kind !== "note") && "Nothing has been said yet.",
  ];
  $("#place").replaceChildren(...lines.filter(Boolean).map((line) => make("p", "", line)));
  for (const each of session.agents) each.link.classList.toggle("current", each === agent);
}

// The side bar

function indented(element, depth) {
  if (depth > 0) element.classList.add("indented");
  element.style.marginLeft = `${Math.min(depth, 8) * 0.7}rem`;
  return element;
}

function drawOutline() {
  const { agent } = view, shown = new Set(view.path), list = make("div");
  const add = (row, depth, classes, text, ...more) => {
    // In groups, which the browser lays out only when they come into view.
    if (!list.lastChild || list.lastChild.children.length === 100) list.append(make("div", "group"));
    const element = link(agent, row, `${classes} ${shown.has(row) ? "" : "aside"}`, make("span", "", text), more);
    list.lastChild.append(indented(element, depth));
  };
  // Where branches part, the one that was worked on last goes straight on, and the others are set in.
  const after = (rows, depth) => rows.toSorted((a, b) => b.tip.place - a.tip.place)
    .map((row, rank) => [row, depth + (rank > 0)]);
  for (const stack = after(agent.top, 0); stack.length;) {
    const [row, depth] = stack.pop(), { siblings } = row;
    if (siblings.length > 1) add(row, depth, "fork", `↳ Branch ${siblings.indexOf(row) + 1} of ${siblings.length}`);
    if (row.kind === "user" || row.kind === "summary" || row.labels) {
      const labels = (row.labels ?? []).map((label) => make("small", "label", label));
      add(row, depth, row.kind, gist(row.kind === "summary" ? row.title : textOf({ ...row, labels: [] })) || "(image)", ...labels);
    }
    if (row === agent.rows.at(-1)) add(row, depth, "fork", "↓ Latest");
    stack.push(...after(row.below, depth));
  }
  $("#outline > div").replaceWith(list);
}

function drawAgents() {
  $("#agents h2").textContent = count(session.agents.length - 1, "sub-agent");
  for (const agent of session.agents) {
    const cost = make("small", "", agent.bill.cost.startsWith("$") ? agent.bill.cost : count(agent.bill.calls, "call"));
    agent.link = link(agent, null, agent.halt && "halted", make("span", "", agent.name), cost);
    agent.link.title = agent.halt ?? "";
    $("#agents > div").append(indented(agent.link, agent.depth));
  }
}

// Search

function pattern(flags) {
  return new RegExp(view.query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+"), flags);
}

function marked(element) {
  if (!view.query) return element;
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), nodes = [];
  let text = "";
  for (let node; (node = walker.nextNode()); text += node.data) nodes.push([node, text.length]);
  // From the end, so that splitting a node moves nothing that is still to be marked. A match may span nodes.
  for (const match of [...text.matchAll(pattern("gi"))].slice(0, MOST_HITS).reverse()) {
    for (let end = match.index + match[0].length; end > match.index;) {
      while (nodes.at(-1)[1] >= end) nodes.pop();
      const [node, offset] = nodes.at(-1), start = Math.max(match.index, offset), range = new Range();
      range.setStart(node, start - offset);
      range.setEnd(node, end - offset);
      range.surroundContents(make("mark"));
      end = start;
    }
  }
  return element;
}

function search() {
  if (view.query === $("#search").value.trim()) return;
  Object.assign(view, { query: $("#search").value.trim(), hits: [], hit: -1 });
  const sought = pattern("i");
  for (const agent of view.query ? session.agents : []) {
    for (const row of agent.rows) {
      const at = (row.all ??= textOf(row)).search(sought);
      if (at >= 0) view.hits.push({ agent, row, at });
    }
  }
  const links = view.hits.slice(0, MOST_HITS).map(({ agent, row, at }) => {
    const excerpt = (at > 30 ? "…" : "") + gist(row.all.slice(Math.max(0, at - 30), at + 90));
    return link(agent, row, "", make("small", "", `${agent.name} · ${row.kind} #${row.entry}`), marked(make("span", "", excerpt)));
  });
  $("#found > div").replaceChildren(...links);
  $("#found h2").textContent = `${number(view.hits.length)} found${view.hits.length > MOST_HITS ? `, ${MOST_HITS} listed` : ""}`;
  drawSections();
  const top = main.scrollTop;
  $("#rows").replaceChildren(...view.path.slice(view.first, view.end).map(draw));
  main.scrollTop = top;
  document.body.classList.toggle("menu", Boolean(view.query));
}

function nextHit(step) {
  search();
  if (!view.hits.length) return;
  view.hit = (Math.max(view.hit, step < 0 ? 0 : -1) + step + view.hits.length) % view.hits.length;
  $("#found h2").textContent = `${number(view.hit + 1)} of ${number(view.hits.length)} found`;
  $("#found .current")?.classList.remove("current");
  $("#found > div").children[view.hit]?.classList.add("current");
  $("#found .current")?.scrollIntoView({ block: "nearest" });
  go(view.hits[view.hit].agent, view.hits[view.hit].row);
}

function drawSections() {
  $("#found").hidden = !view.query;
  $("#outline").hidden = Boolean(view.query);
  $("#agents").hidden = Boolean(view.query) || session.agents.length < 2;
}

// Cost

function showBills() {
  const cells = (tag, classes, texts) => make("tr", classes, texts.map((text) => make(tag, "", text)));
  const head = (name) => cells("th", "", [name, "Calls", "Input", "Cache read", "Cache write", "Output", "Cost"]);
  const line = (name, bill, classes) => cells("td", classes, [name, ...[bill.calls, ...bill.tokens].map(number), bill.cost]);
  const table = make("table", "",
    head("Model"), session.models.map((each) => line(each.name, each)), line("Total", session.total, "total"),
    session.copied && line("Before it was copied", session.copied),
    session.agents.length > 1 && [head("Agent"), ...session.agents.map((each) => line(each.name, each.bill))]);
  const note = make("p", "", `Every branch, failed call and side call counts. Exported by Whorl ${session.version}.`);
  $("#bills").replaceChildren(make("div", "", table, note, button("Close", () => $("#bills").close())));
  $("#bills").showModal();
}

// Start

function showAddress() {
  const [id, entry] = location.hash.slice(1).split("/"), agent = agents.get(id) ?? root;
  show(agent, entry && agent.rows.find((row) => row.entry >= Number(entry)));
}

const spent = session.total.calls || !session.copied ? session.total : session.copied;
$("#about").textContent = [root.id, root.cwd, root.model, when(root.time)].filter(Boolean).join(" · ");
$("#cost").textContent = `${number(spent.tokens.reduce((a, b) => a + b))} tokens · cost ${spent.cost}`;
$("#cost").onclick = showBills;
$("#bills").onclick = (event) => event.target === $("#bills") && $("#bills").close();
$("#menu").onclick = () => document.body.classList.toggle("menu");
$("#theme").onclick = () => {
  const page = document.documentElement;
  const isDark = page.className ? page.className === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  page.className = isDark ? "light" : "dark";
};
let typing;
$("#search").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(search, 150);
};
$("#search").onkeydown = (event) => event.key === "Enter" && nextHit(event.shiftKey ? -1 : 1);
$("#earlier").onclick = () => extend(false);
$("#later").onclick = () => extend(true);
main.onscroll = () => {
  if (view.first && main.scrollTop < 600) extend(false);
  else if (view.end < view.path.length && main.scrollHeight - main.scrollTop - main.clientHeight < 600) extend(true);
};
onkeydown = (event) => {
  if (event.target === $("#search") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") $("#search").select();
  else if (event.key === "Home") show(view.agent, view.path[0]);
  else if (event.key === "End") show(view.agent, view.path.at(-1));
  else return;
  event.preventDefault();
};
onpopstate = showAddress;
drawAgents();
drawSections();
showAddress();
main.focus();
