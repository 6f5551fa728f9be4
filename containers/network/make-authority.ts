// The entry point of `authority.cjs`. The image build runs it to create the CA, and the supervisor loads it to open the
// CA.
import { saveNewAuthority } from "./authority.ts";

export { openAuthority } from "./authority.ts";

if (require.main === module) void saveNewAuthority(process.argv[2] as string);
