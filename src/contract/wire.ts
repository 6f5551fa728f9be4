// The HTTP encoding of arguments and results. JSON values are unchanged. Bytes become `{"$base64": …}`.
// A message may have one stream, Request or Response: its body is then the HTTP body, and the JSON moves to a header.

export const VALUE_HEADER = "substrate-value";

const MAX_DEPTH = 32;
const BASE64 = /^[\w\s+/=-]*$/;

export interface WireMessage {
  headers: Record<string, string>;
  body: string | ReadableStream;
}

interface Envelope {
  headers: [string, string][];
  hasBody: boolean;
}

interface Markers {
  $base64?: string;
  $stream?: true;
  $undefined?: true;
  $request?: Envelope & { url: string; method: string };
  $response?: Envelope & { status: number; statusText: string };
}

export function encodeMessage(value: unknown): WireMessage {
  const streams: ReadableStream[] = [];
  const createEnvelope = ({ headers, body }: Request | Response): Envelope => {
    if (body) streams.push(body);
    return { headers: [...headers], hasBody: body !== null };
  };
  const encodeValue = (item: unknown): unknown => {
    if (item === Number.POSITIVE_INFINITY) return Number.MAX_VALUE;
    if (item instanceof Uint8Array)
      return { $base64: Buffer.from(item.buffer, item.byteOffset, item.length).toString("base64") };
    if (item instanceof Request)
      return { $request: { url: item.url, method: item.method, ...createEnvelope(item) } };
    if (item instanceof Response) {
      return { $response: { status: item.status, statusText: item.statusText, ...createEnvelope(item) } };
    }
    if (item instanceof ReadableStream) {
      streams.push(item);
      return { $stream: true };
    }
    if (Array.isArray(item))
      return item.map((entry) => (entry === undefined ? { $undefined: true } : encodeValue(entry)));
    return isRecord(item) ? mapValues(item, encodeValue) : item;
  };

  const json = JSON.stringify(encodeValue(value ?? null));
  const [stream, secondStream] = streams;
  if (secondStream) throw new TypeError(`a message may have at most 1 stream; got ${streams.length}`);
  if (!stream) return { headers: { "content-type": "application/json" }, body: json };
  return {
    headers: { "content-type": "application/octet-stream", [VALUE_HEADER]: encodeURIComponent(json) },
    body: stream,
  };
}

/** `body` is called only if the JSON refers to one. */
export function decodeMessage(json: string, body: () => ReadableStream | null): unknown {
  const getEnvelopeBody = ({ hasBody }: Envelope): ReadableStream | null => (hasBody ? body() : null);
  const decodeValue = (item: unknown, depth: number): unknown => {
    if (!isRecord(item)) return item;
    if (depth > MAX_DEPTH) throw new RangeError(`a value is nested more than ${MAX_DEPTH} levels deep`);
    if (Array.isArray(item)) return item.map((entry) => decodeValue(entry, depth + 1));
    const { $base64, $stream, $undefined, $request, $response }: Markers = item;
    if (typeof $base64 === "string") {
      if (!BASE64.test($base64)) throw new TypeError("$base64 is not Base64");
      return new Uint8Array(Buffer.from($base64, "base64"));
    }
    if ($undefined) return undefined;
    if ($stream) return body();
    if ($response) return new Response(getEnvelopeBody($response), $response);
    if (!$request) return mapValues(item, (value) => decodeValue(value, depth + 1));
    const { url, method, headers } = $request;
    const init = {
      method,
      headers,
      body: getEnvelopeBody($request),
      redirect: "manual",
      duplex: "half",
    } as const;
    return new Request(url, init);
  };
  return decodeValue(JSON.parse(json), 0);
}

function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !(value instanceof Date);
}

function mapValues(record: Record<string, unknown>, transform: (value: unknown) => unknown): unknown {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, transform(value)]));
}
