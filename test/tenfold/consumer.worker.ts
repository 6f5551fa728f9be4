import { getRefusalReason } from "./calls.ts";

export default {
  async fetch(request, env) {
    const [, limit, size] = new URL(request.url).pathname.split("/");
    return new Response(await getRefusalReason(env.SUBSTRATE, limit, Number(size)));
  },
};
