import type { AppContext } from "./context.ts";
import { DASHBOARD, SIGN_IN } from "./pages.generated.ts";

export function renderDashboardPage(c: AppContext): Response {
  return c.html(DASHBOARD.html, 200, { "content-security-policy": DASHBOARD.policy });
}

export function renderSignInPage(c: AppContext): Response {
  return c.html(SIGN_IN.html, 401, { "content-security-policy": SIGN_IN.policy });
}
