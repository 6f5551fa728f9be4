import { createServeCommand } from "./serve.ts";

await createServeCommand().name("npm start --").parseAsync();
