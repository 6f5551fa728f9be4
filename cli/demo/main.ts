import { createDemoCommand } from "./command.ts";

const command = createDemoCommand().name("npm run demo --");
await command.parseAsync().catch((error: Error) => command.error(`error: ${error.message}`));
