// Builds the generated inputs of the Worker and the images. wrangler runs it before every deploy.
import "./build-supervisor.ts";
import { ensureDashboard } from "./setup/dashboard.mjs";

ensureDashboard();
