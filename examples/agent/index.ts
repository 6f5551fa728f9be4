import type { Decision, Env, TaskParams } from "./task.ts";

export { Task } from "./task.ts";

/** `POST /tasks` starts a task, `GET /tasks/ID` follows it, and `POST /tasks/ID/ORDINAL` decides an approval. */
export default {
  async fetch(request: Request, env: Env): Promise<Response> {
    const [, route, taskId, ordinal] = new URL(request.url).pathname.split("/");
    if (route !== "tasks") return new Response("Not found\n", { status: 404 });
    if (!taskId) {
      const { id } = await env.TASKS.create({ params: await request.json<TaskParams>() });
      return Response.json({ id });
    }
    const task = await env.TASKS.get(taskId);
    if (ordinal)
      await task.sendEvent({ type: `decision-${ordinal}`, payload: await request.json<Decision>() });
    return Response.json(await task.status());
  },
};
