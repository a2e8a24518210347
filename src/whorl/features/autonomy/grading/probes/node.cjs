// Reports which file ends a gate's Node process with the status 0.
"use strict";
const { appendFileSync } = require("fs");
const { fileURLToPath } = require("url");

const events = process.env.WHORL_TEST_EVENTS;

function report(file) {
  try {
    appendFileSync(events, JSON.stringify(["exit", file, process.argv[1] || ""]) + "\n");
  } catch {
    // The gate is over.
  }
}

function callerOf(callee) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder = {};
  Object.assign(Error, { prepareStackTrace: (_, sites) => sites, stackTraceLimit: 10 });
  Error.captureStackTrace(holder, callee);
  const files = holder.stack.map((site) => site.getFileName() || "");
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  const file = files.find((name) => name.startsWith("/") || name.startsWith("file:")) || "";
  return file.startsWith("file:") ? fileURLToPath(file) : file;
}

if (events) {
  // The programs that a test starts may exit as they like.
  if (process.env.NODE_TEST_CONTEXT) delete process.env.WHORL_TEST_EVENTS;

  for (const name of ["exit", "reallyExit"]) {
    const original = process[name];
    process[name] = function exit(...given) {
      if (!Number(given.length ? given[0] : process.exitCode)) report(callerOf(exit));
      return original.apply(process, given);
    };
  }

  // A listener can turn a failure into a success.
  const on = process.on;
  process.on = process.addListener = function listen(event, listener) {
    const isWatched = ["exit", "uncaughtException", "unhandledRejection"].includes(event);
    if (!isWatched || typeof listener !== "function") return on.call(this, event, listener);
    const file = callerOf(listen);
    function watched(...given) {
      const wasFailing = event !== "exit" || Boolean(process.exitCode);
      listener.apply(this, given);
      if (wasFailing && !process.exitCode) report(file);
    }
    watched.listener = listener.listener || listener; // by which it can be removed
    return on.call(this, event, listener.listener ? listener : watched);
  };
}
