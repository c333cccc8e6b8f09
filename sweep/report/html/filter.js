// Reads the text of the table's filter, and explains what it cannot read or find.
"use strict";

// Returns a function from the filter's text to `{ matching, notes }`: the rows, and sentences for the user.
function makeFilter(rows, columns) {
  const HELP = "Write terms such as status!=ok threads>=512 dtype=int,uint, with spaces between them.";
  const QUOTED = String.raw`"(?:\\.|[^"\\])*"?|'[^']*'(?![^\s,])`;
  const TOKEN = new RegExp(String.raw`(?<operator>[<>=]+|[!~]=+|[≠≤≥])|(?:${QUOTED}|\s*,\s*|[!~](?!=)|[^\s<>=!~≠≤≥])+`, "g");
  const VALUE = new RegExp(String.raw`(?:${QUOTED}|[^,])+`, "g");
  const SYNONYMS = { "==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">=" };
  const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
  const SPELLINGS = new Map([["true", "yes"], ["false", "no"], ["yes", "true"], ["no", "false"], ["null", ""]]);
  // The endings that a number may have, by the column's unit. A longer one comes before its own end.
  const UNITS = {
    s: { ns: 1e-9, us: 1e-6, µs: 1e-6, μs: 1e-6, ms: 1e-3, min: 60, s: 1 },
    J: { uj: 1e-6, mj: 1e-3, j: 1 },
    fraction: { "%": 0.01 },
    ratio: { x: 1 },
    "bytes/s": { "/s": 1 },
    "FLOP/s": { "flop/s": 1, flops: 1 },
    "°C": { "°c": 1, c: 1 },
  };
  class FilterError extends Error {}

  const lower = (text) => text.toLowerCase();
  const escape = (text) => text.replace(/[^\w\s]/g, "\\$&");
  const quote = (text) => (/^[^\s"',<>=]+$/.test(text) ? text : JSON.stringify(text));
  const unquote = (text) => (/^(["']).*\1$|^"/.test(text) ? text.replace(/^.|["']$/g, "").replace(/\\(["\\])/g, "$1") : text);
  const visible = columns.filter((column) => column.role !== "detail");
  const join = (row, among) => lower([...among.map((column) => column.text(row)), row.message, row.printed].join("\n"));
  const visibleText = (row) => (row.visibleText ??= join(row, visible));
  const wholeText = (row) => (row.wholeText ??= join(row, columns));

  // Parses a number as the command line does (1e6, 1_000, 2**20, 0x100, 1M, 64KiB), or with the column's unit.
  function readNumber(text, unit) {
    let word = lower(text).replace(/[\s_]|,(?=\d{3}(?!\d))/g, "");
    const endings = Object.entries(UNITS[unit] ?? (unit ? { [lower(unit)]: 1 } : {}));
    const [ending, factor] = endings.find(([one]) => word.endsWith(one)) ?? ["", 1];
    word = word.slice(0, word.length - ending.length);
    if (/^0x[\da-f]+$/.test(word)) return Number(word);
    const [, digits, power, prefix, binary] = word.match(/^([-+.\de]+)(?:(?:\*\*|\^)(-?\d+)|(?:([kmgt])(i)?)?b?)$/) ?? [];
    const scale = prefix ? (binary ? 1024 : 1000) ** ("kmgt".indexOf(prefix) + 1) : 1;
    return Number((Number(digits) ** (power ?? 1) * scale * factor).toPrecision(12));
  }

  // A name as it is spelt comes before one that differs in case or in its separators.
  function findColumn(name) {
    const loose = (text) => lower(text).replace(/[-_ ]/g, "");
    const ways = [(one) => one.title === name, (one) => one.names.includes(name), (one) => [one.title, ...one.names].map(loose).includes(loose(name))];
    return ways.map((way) => columns.find(way)).find(Boolean);
  }

  // Treats NAME=VALUE inside a cell as a column, as in a Triton config.
  function innerColumn(name) {
    const pattern = new RegExp(`(?:^|[\\s(])${escape(lower(name))}=([^\\s,)]*)`);
    const text = (row) => wholeText(row).match(pattern)?.[1] ?? "";
    const number = (row) => readNumber(text(row));
    return rows.some(text) ? { title: name, text, number, isNumeric: rows.some((row) => !Number.isNaN(number(row))) } : undefined;
  }

  const itemsOf = (column, row) => (column.list ? column.text(row).split(", ") : [column.text(row)]);
  const distinctValues = (column) => (column.distinct ??= [...new Set(rows.flatMap((row) => itemsOf(column, row)))].filter(Boolean));
  const containsWord = (value) => new RegExp(`(?<![\\w.])${escape(value)}(?![\\w.])`, "i");

  function editDistance(a, b) {
    let line = [...Array(b.length + 1).keys()];
    for (let i = 0; i < a.length; i++) {
      const next = [i + 1];
      for (let j = 0; j < b.length; j++) next.push(Math.min(line[j] + (a[i] !== b[j]), line[j + 1] + 1, next[j] + 1));
      line = next;
    }
    return line[b.length];
  }

  function unknownColumn(name, operator, value) {
    const distances = columns.flatMap((column) => [column.title, ...column.names]).map((one) => [editDistance(lower(one), lower(name)), one]);
    const [distance, nearest] = distances.sort((a, b) => a[0] - b[0])[0] ?? [];
    const pattern = containsWord(unquote(value));
    const holds = (column) => !column.isNumeric && distinctValues(column).some((one) => pattern.test(one));
    const holder = () => (/[a-z]/i.test(value) ? columns.find(holds) : undefined);
    const meant = distance <= Math.ceil(name.length / 4) ? nearest : holder()?.title;
    const remedy = meant
      ? `Did you mean ${quote(meant)}${operator}${value}?`
      : `The columns are ${visible.map((column) => column.title).join(", ")}, and those in a row's details.`;
    return new FilterError(`No column is named ${name}. ${remedy}`);
  }

  // Returns a predicate for the rows that have one value. If none has exactly that, a word of the cell will do.
  function equalTo(column, value, notes) {
    const [text, number] = [lower(value), readNumber(value, column.unit)];
    const extents = text.split("x").map((one) => readNumber(one));
    const texts = new Set([text, SPELLINGS.get(text), extents.length > 1 && extents.join("x")]);
    const isHash = (one) => /^[\da-f]{7,}$/.test(one);
    const pattern = containsWord(value);
    const isPart = (one) => pattern.test(one) || (isHash(text) && isHash(one) && (one.startsWith(text) || text.startsWith(one)));
    const exactly = (row) => column.number(row) === number || itemsOf(column, row).some((one) => texts.has(lower(one)));
    const partly = (row) => text !== "" && !column.isNumeric && itemsOf(column, row).some(isPart);
    const found = [exactly, partly].find((matches) => rows.some(matches));
    if (!found) {
      const values = distinctValues(column);
      notes.push(`No row has ${column.title}=${quote(value)}. Its values are ${values.slice(0, 8).join(", ")}${values.length > 8 ? " and others" : ""}.`);
    }
    return found ?? exactly;
  }

  function comparison({ name, operator, value }, notes) {
    if (!name) throw new FilterError(`${operator} needs a column before it. ${HELP}`);
    const column = findColumn(name) ?? innerColumn(name);
    if (!column) throw unknownColumn(name, operator, value);
    if (operator === "=" || operator === "!=") {
      const values = (value.match(VALUE) ?? [""]).map((one) => unquote(one.trim()));
      // The commas may be the value's own, as in 1,024 or a,b.
      const isWhole = values.length > 1 && rows.some(equalTo(column, value, []));
      const alternatives = (isWhole ? [value] : values).map((one) => equalTo(column, one, notes));
      return (row) => alternatives.some((matches) => matches(row)) === (operator === "=");
    }
    if (!ORDERS[operator]) throw new FilterError(`${operator} is no comparison. Use =, !=, <, <=, > or >=.`);
    if (!column.isNumeric) throw new FilterError(`${column.title} holds no numbers, so it takes only = and !=.`);
    const bound = readNumber(unquote(value), column.unit);
    const example = column.text(rows.find((row) => Number.isFinite(column.number(row)))).replace("±", "");
    if (Number.isNaN(bound)) throw new FilterError(`${column.title}${operator} needs one number, such as ${example}.`);
    const matches = (row) => ORDERS[operator](column.number(row), bound);
    if (column.unit === "s" && bound >= 1 && /\d$/.test(value)) notes.push(`${value} is read as seconds. Add a unit, as in ${value}us.`);
    if (!rows.some(matches)) notes.push(`No row has ${column.title}${operator}${value}. One value is ${example}.`);
    return matches;
  }

  // Searches hidden columns only if no visible one matches: "cuda" should find impl=cuda, not every device.
  function containing(typed, notes) {
    const word = lower(unquote(typed));
    const found = [visibleText, wholeText].map((text) => (row) => text(row).includes(word)).find((matches) => rows.some(matches));
    if (!found) notes.push(`No row contains ${typed}.${/^[-!]|[:,]/.test(typed) || findColumn(word) ? ` ${HELP}` : ""}`);
    return found ?? (() => false);
  }

  // Splits the text into plain words and comparisons. A name, a comparison and a number's unit may have spaces.
  function parse(text) {
    const tokens = [...text.matchAll(TOKEN)].map((found) => ({ text: found[0], isOperator: !!found.groups.operator, isJoined: /\S/.test(text[found.index - 1] ?? "") }));
    const [words, terms] = [[], []];
    let pending = [];
    while (tokens.length) {
      const token = tokens.shift();
      if (!token.isOperator) {
        pending.push(token.text);
        continue;
      }
      const nameOf = (count) => unquote(pending.slice(-count).join(" "));
      const count = [3, 2].find((one) => one <= pending.length && findColumn(nameOf(one))) ?? 1;
      const name = nameOf(count);
      words.push(...pending.slice(0, -count));
      pending = [];
      const startsTerm = () => tokens[1]?.isOperator && !tokens[0].isJoined;
      let value = tokens.length && !tokens[0].isOperator && !startsTerm() ? tokens.shift().text : "";
      // A value may hold an equals sign, as in baseline=impl=cublas.
      while (tokens[0]?.isJoined && (tokens[0].text === "=" || value.endsWith("="))) value += tokens.shift().text;
      const isUnit = () => /^\D/.test(tokens[0].text) && !Number.isNaN(readNumber(value + tokens[0].text, findColumn(name)?.unit));
      if (value && tokens.length && !startsTerm() && isUnit()) value += ` ${tokens.shift().text}`;
      terms.push({ name, operator: SYNONYMS[token.text] ?? token.text, value });
    }
    words.push(...pending);
    if (!terms.length) return { words, terms };
    const logic = words.find((word) => ["or", "||", "|", "not"].includes(lower(word)));
    if (logic) throw new FilterError(`The filter has no "${logic}", and a row must match every term. ${HELP}`);
    return { words: words.filter((word) => !["and", "&&", "&"].includes(lower(word))), terms };
  }

  return (text) => {
    const notes = [];
    try {
      const { words, terms } = parse(text);
      const predicates = [...terms.map((term) => comparison(term, notes)), ...words.map((word) => containing(word, notes))];
      const matching = rows.filter((row) => predicates.every((matches) => matches(row)));
      if (!matching.length && !notes.length && words.length) notes.push(`No row matches every term. ${HELP}`);
      return { matching, notes };
    } catch (error) {
      if (!(error instanceof FilterError)) throw error;
      return { matching: [], notes: [error.message] };
    }
  };
}
