import { render, type VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { AdminClient, AdminError } from "../src/operator/client/admin-client.ts";
import { Brand, ErrorNotice } from "./components/basics.tsx";

const WRONG_TOKEN = "That is not this deployment's admin token.";

function SignInPage(): VNode {
  const [error, setError] = useState<Error>();
  const signIn = (token: string, name?: string): void => {
    const headers = { authorization: `Bearer ${token.trim().replace(/[^!-~]/g, "?")}` };
    new AdminClient({ url: location.origin, headers, as: name }).requestSession("POST").then(
      () => location.reload(),
      (failure: Error) =>
        setError(failure instanceof AdminError && failure.status === 401 ? new Error(WRONG_TOKEN) : failure),
    );
  };
  // A link may carry the token in its fragment, which the browser never sends.
  useEffect(() => {
    const followLink = (): void => {
      const token = new URLSearchParams(location.hash.slice(1)).get("token");
      if (!token) return;
      history.replaceState(null, "", location.pathname);
      signIn(token);
    };
    followLink();
    addEventListener("hashchange", followLink);
  }, []);
  return (
    <main class="sign-in">
      <form
        class="panel"
        onSubmit={(event) => {
          event.preventDefault();
          const form = new FormData(event.currentTarget);
          signIn(String(form.get("token")), String(form.get("name")));
        }}
      >
        <h1>
          <Brand />
        </h1>
        <label>
          Admin token
          <input name="token" type="password" autocomplete="current-password" required />
        </label>
        <label>
          Your name
          <input name="name" autocomplete="username" />
          <small>Optional. It is recorded beside what you do.</small>
        </label>
        <ErrorNotice error={error} />
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}

render(<SignInPage />, document.body);
