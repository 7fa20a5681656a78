// Unpacks the data, and shows the task that the reader picks: at first, the one measured last.

const VERIFICATIONS = {
  independent: "verified against an independent reference",
  default: "verified against the default configuration",
  imported: "imported, and so on another tool's word",
};

const find = selector => document.querySelector(selector);

async function unpacked(selector) {
  const stream = new DecompressionStream("gzip");
  const writer = stream.writable.getWriter();
  const reader = stream.readable.getReader();
  const decoder = new TextDecoder();
  writer.write(Uint8Array.from(atob(find(selector).textContent), character => character.charCodeAt(0)));
  writer.close();
  let text = "";
  for (let part = await reader.read(); !part.done; part = await reader.read())
    text += decoder.decode(part.value, { stream: true });
  return text;
}

const failed = task => task.time_ms.filter(ms => ms === null).length;
const fastest = task => (task.best === null ? null : task.time_ms[task.best]);
const timeColumn = (name, key) => ({ name, key, text: row => time(key(row)), isNumber: true });

function showFacts(task) {
  const threads = task.threads ? [`${task.threads} thread${task.threads > 1 ? "s" : ""}`] : [];
  const times = ascending(timedRows(task).map(row => task.time_ms[row]));
  const facts = { Trials: task.outcomes.length, Failed: failed(task) };
  if (times.length)
    Object.assign(facts, { Fastest: time(times[0]), Median: time(median(times)), Slowest: time(times.at(-1)) });
  find("#title").textContent = task.input === "-" ? task.kernel : `${task.kernel} on ${task.input}`;
  find("#conditions").textContent = [
    task.device,
    ...threads,
    ...(isImported(task) ? [] : [`${task.cache} cache`]),
    ...task.verifications.map(kind => VERIFICATIONS[kind]),
  ].join(" · ");
  find("#facts").replaceChildren(
    ...Object.entries(facts).map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    ),
  );
  find("#winner").replaceChildren(
    ...(times.length
      ? ["The fastest trial: ", ...settings(task, task.best).map(setting => element("code", {}, setting))]
      : []),
  );
  find("#bound").textContent = task.bound_by ? `By its compiled code, it is bound by ${task.bound_by}.` : "";
}

function showCharts(task, input) {
  const draw = (id, chart) => drawChart(id, task.best === null ? { caption: "No trial has a time." } : chart(task));
  const parameters = varying(task);
  const choice = find("#values select");
  choice.replaceChildren(...parameters.map(parameter => element("option", {}, parameter.name)));
  choice.onchange = () => draw("values", () => values(task, parameters[choice.selectedIndex]));
  choice.onchange();
  Object.entries({ progress, spread, importance, prediction }).forEach(([id, chart]) => draw(id, chart));
  drawChart("failures", failures(task));
  find("#pattern").hidden = !input;
  if (input) drawChart("pattern", pattern(input));
}

function showTrials(task) {
  const columns = [
    { name: "Trial", key: row => row + 1, isNumber: true },
    timeColumn("Time", row => task.time_ms[row]),
    ...(isImported(task) ? [] : [timeColumn("As measured", row => task.measured_ms[row])]),
    timeColumn("Predicted", row => task.predicted_ms[row]),
    { name: "Outcome", key: row => task.outcomes[row] },
    ...task.parameters.map(parameter => ({
      name: parameter.name,
      key: row => parameter.levels[row],
      text: row => parameter.values[parameter.levels[row]],
    })),
    ...(failed(task) ? [{ name: "Message", key: row => task.messages[row] ?? null }] : []),
  ];
  drawTable(find("#trials .table"), {
    columns,
    count: task.outcomes.length,
    pageRows: 50,
    sortBy: 1,
    isMarked: row => row === task.best,
  });
}

async function main() {
  document.head.append(document.createRange().createContextualFragment(await unpacked("#library")));
  const { tasks, inputs } = JSON.parse(await unpacked("#data"));
  let picked = 0;
  const pick = row => {
    const task = tasks[(picked = row)];
    showFacts(task);
    showCharts(task, inputs[task.input_id]);
    showTrials(task);
  };
  tasks.sort((a, b) => b.last_recorded_at_ms - a.last_recorded_at_ms);
  const failures = tasks.map(failed);
  const date = row => new Date(tasks[row].last_recorded_at_ms).toLocaleString("sv").slice(0, 16);
  const columns = [
    ...["Kernel", "Input", "Device"].map(name => ({ name, key: row => tasks[row][name.toLowerCase()] })),
    { name: "Threads", key: row => tasks[row].threads || null, isNumber: true },
    { name: "Cache", key: row => (isImported(tasks[row]) ? null : tasks[row].cache) },
    { name: "Trials", key: row => tasks[row].outcomes.length, isNumber: true },
    { name: "Failed", key: row => failures[row], isNumber: true },
    timeColumn("Fastest", row => fastest(tasks[row])),
    { name: "Last measured", key: row => tasks[row].last_recorded_at_ms || null, text: date },
  ];
  find("#tasks").hidden = tasks.length === 1;
  drawTable(find("#tasks .table"), {
    columns,
    count: tasks.length,
    pageRows: 10,
    sortBy: columns.length - 1,
    isDescending: true,
    isMarked: row => row === picked,
    onPick: pick,
  });
  showOverview(tasks);
  pick(0);
}

main();
