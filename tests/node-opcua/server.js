// An OPC UA server for the tests: `node server.js PORT DIRECTORY`. It reads one JSON command per
// line, and responds to each. Nodes and values are journalled first, so that the history survives a
// kill.
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const opcua = require("node-opcua");

const [port, directory] = process.argv.slice(2);
const journal = path.join(directory, "journal.jsonl");
const { DataType, StatusCodes, SecurityPolicy, MessageSecurityMode } = opcua;

const createCertificateManager = (name) =>
  new opcua.OPCUACertificateManager({
    rootFolder: path.join(directory, name),
    automaticallyAcceptUnknownCertificate: false,
  });
const server = new opcua.OPCUAServer({
  port: Number(port),
  host: "127.0.0.1",
  hostname: "127.0.0.1",
  securityModes: [
    MessageSecurityMode.None,
    MessageSecurityMode.Sign,
    MessageSecurityMode.SignAndEncrypt,
  ],
  securityPolicies: [SecurityPolicy.None, SecurityPolicy.Basic256Sha256],
  serverCertificateManager: createCertificateManager("pki"),
  userCertificateManager: createCertificateManager("users"),
  serverCapabilities: { maxSessions: 100 },
  maxConnectionsPerEndpoint: 100,
  userManager: {
    isValidUser: (name, password) => name === "tapcast" && password === "s3cret-word",
  },
});

const nodes = new Map();
const rejectingNodes = new Set();
const writes = [];
let ticker;

function addNode({ name, type = "Double", value = null, history = 0, writable = false, array }) {
  const access = writable ? "CurrentRead | CurrentWrite" : "CurrentRead";
  const addressSpace = server.engine.addressSpace;
  const node = addressSpace.getNamespace("urn:plant").addVariable({
    organizedBy: addressSpace.rootFolder.objects,
    nodeId: `s=${name}`,
    browseName: name,
    dataType: type,
    valueRank: array ? 1 : -1,
    accessLevel: access,
    userAccessLevel: access,
    minimumSamplingInterval: 0,
  });
  nodes.set(name, { node, type: DataType[type] });
  if (value !== null) setValue([name, value, Date.now()]);
  if (history) addressSpace.installHistoricalDataNode(node, { maxOnlineValues: history });
  const writeValue = node.writeValue.bind(node);
  node.writeValue = (context, data, ...rest) => {
    // Like Kepware and Siemens servers, reject a write that has a timestamp.
    const hasTimestamp = data.sourceTimestamp || data.serverTimestamp;
    if (rejectingNodes.has(name) || hasTimestamp)
      return rest.at(-1)(null, StatusCodes.BadWriteNotSupported);
    writes.push([name, data.value.value, DataType[data.value.dataType], Date.now()]);
    return writeValue(context, data, ...rest);
  };
}

function setValue([name, value, time, status = "Good"]) {
  const { node, type } = nodes.get(name);
  node.setValueFromSource({ dataType: type, value }, StatusCodes[status], new Date(time));
}

const commands = {
  add: (list) => list.forEach(addNode),
  set: (list) => list.forEach(setValue),
  get: (name) => nodes.get(name).node.readValue().value.value,
  writes: (prefix) => writes.filter(([name]) => name.startsWith(prefix)),
  refuse: ([name, enabled]) =>
    void (enabled ? rejectingNodes.add(name) : rejectingNodes.delete(name)),
  state: (name) => void server.engine.setServerState(opcua.ServerState[name]),
  // For the benchmark: updates `names` every `milliseconds`. An empty list stops the updates.
  tick: ([names, milliseconds]) => {
    const count = ticker?.count;
    clearInterval(ticker?.timer);
    ticker = { count: 0 };
    const updateNodes = () => {
      const now = Date.now();
      names.forEach((name) => setValue([name, Math.random(), now]));
      ticker.count += names.length;
    };
    if (names.length) ticker.timer = setInterval(updateNodes, milliseconds);
    return count;
  },
};

// The library logs to standard output, so responses have a prefix.
const sendResponse = (value) => process.stdout.write(`\nanswer ${JSON.stringify(value ?? null)}\n`);

async function main() {
  await server.initialize();
  server.engine.addressSpace.registerNamespace("urn:plant");
  const journalLines = fs.existsSync(journal) ? fs.readFileSync(journal, "utf8").split("\n") : [];
  for (const [command, argument] of journalLines.filter(Boolean).map((line) => JSON.parse(line))) {
    commands[command](argument);
  }
  await server.start();
  sendResponse("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, argument] = JSON.parse(line);
    if (command === "add" || command === "set") fs.appendFileSync(journal, `${line}\n`);
    sendResponse(commands[command](argument));
  }
  process.exit();
}

main();
