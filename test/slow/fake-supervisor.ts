// Runs in a sandbox in place of the supervisor. A command's text selects its response from `BAD_RESPONSES`.
import { createServer } from "node:http";

const EXIT = { code: 0, durationMs: 1, killed: 0, timedOut: false, cancelled: false };
const DONE = { exit: EXIT, closed: true, logBytes: 0, outputBytes: 0 };
const MIB = 1024 * 1024;

const createJsonHandler = (value) => (response) => response.end(JSON.stringify(value));

function streamForever(response) {
  const writeChunk = () => response.write(Buffer.alloc(MIB, " "));
  response.on("drain", writeChunk);
  writeChunk();
}

const BAD_RESPONSES = {
  "not JSON": (response) => response.end("<html>"),
  "an impossible exit code": createJsonHandler({ ...DONE, exit: { ...EXIT, code: 1e9 } }),
  "a log past the limit": createJsonHandler({ ...DONE, logBytes: 2 ** 50 }),
  "an endless body": streamForever,
  "a huge body": (response) => streamForever(response.writeHead(200, { "content-length": 1024 * MIB })),
  "a compressed body": (response) =>
    response.writeHead(200, { "content-encoding": "gzip", "content-length": 1 }).end("x"),
  "a redirect": (response) => response.writeHead(307, { location: "https://github.com/" }).end(),
  "half a body": (response) => response.writeHead(200, { "content-length": 100 }).write("{"),
  "a job that never ends": createJsonHandler({ closed: false, logBytes: 0, outputBytes: 0 }),
  "no response": () => {},
  "a huge tail": createJsonHandler({
    ...DONE,
    outputBytes: 2 * MIB,
    tailBase64: Buffer.alloc(2 * MIB, "x").toString("base64"),
  }),
  "a log that it does not have": createJsonHandler({ ...DONE, logBytes: 100 * MIB, outputBytes: 100 * MIB }),
};

let respond = createJsonHandler({});

createServer(async (request, response) => {
  const { command } = JSON.parse(Buffer.concat(await Array.fromAsync(request)));
  respond = BAD_RESPONSES[command] ?? respond;
  respond(response);
}).listen(48611);
