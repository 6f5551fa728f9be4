import { expect, test } from "vitest";
import { getOperatorSettings } from "../../../src/config/operator-settings.ts";

test("settings are normalized for whitespace, case and URL form", () => {
  const env = {
    ADMIN_TOKEN: "0123456789abcdef\n",
    ACCESS_TEAM_DOMAIN: " https://Acme.cloudflareaccess.com/",
    ACCESS_AUDIENCE: "aud ",
  };
  expect(getOperatorSettings(env)).toEqual({
    token: "0123456789abcdef",
    access: { issuer: "https://acme.cloudflareaccess.com", audience: "aud" },
    problems: [],
  });
});

test.each([
  [{ ADMIN_TOKEN: "short" }, "ADMIN_TOKEN must be at least 16 characters"],
  [
    { ACCESS_TEAM_DOMAIN: "acme.cloudflareaccess.com" },
    "ACCESS_TEAM_DOMAIN and ACCESS_AUDIENCE must be set together",
  ],
  [
    { ACCESS_TEAM_DOMAIN: "acme.example", ACCESS_AUDIENCE: "aud" },
    "ACCESS_TEAM_DOMAIN must look like TEAM.cloudflareaccess.com",
  ],
])("%o enables no sign-in method, and reports the problem", (env, problem) => {
  expect(getOperatorSettings(env)).toEqual({ problems: [problem] });
});
