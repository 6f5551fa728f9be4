import { on, once } from "node:events";
import { WebSocket } from "ws";

/** An isolate's objects and buffers, after the DevTools method `collect` has removed the garbage. workerd collects for a snapshot alone. */
export async function measureLiveHeapMib(inspectorUrl, collect = "HeapProfiler.takeHeapSnapshot") {
  const inspector = new WebSocket(inspectorUrl);
  const messages = on(inspector, "message");
  await once(inspector, "open");
  const callInspector = async (id, method) => {
    inspector.send(JSON.stringify({ id, method }));
    for (;;) {
      const message = JSON.parse((await messages.next()).value[0]);
      if (message.id === id) return message.result;
    }
  };
  await callInspector(1, collect);
  const { usedSize, backingStorageSize } = await callInspector(2, "Runtime.getHeapUsage");
  inspector.terminate();
  return (usedSize + backingStorageSize) / 2 ** 20;
}
