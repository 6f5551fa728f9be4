import { reset } from "cloudflare:test";
import { afterAll } from "vitest";

// The files of an actors project share a workerd process, so each leaves its storage empty for the next.
afterAll(() => reset());
