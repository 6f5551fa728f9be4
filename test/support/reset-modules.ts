import { vi } from "vitest";

// The files of the `unit` project share a process. Each imports the source anew, so that it sees no consumer
// or image class that another file declared.
vi.resetModules();
