import type { VNode } from "preact";
import type { CheckName, HealthReply } from "../src/contract/feed.ts";
import { CHECK_TONES, HEALTH_DESCRIPTIONS } from "../src/operator/client/descriptions.ts";
import { escapeUnprintable, formatDuration, formatElapsed } from "../src/operator/client/format.ts";
import { admin } from "./admin.ts";
import { ActionButton } from "./components/action.tsx";
import { Badge, ErrorNotice, Panel } from "./components/basics.tsx";
import { getNumericCursor, Pager, TIME_ORDER_LABELS } from "./components/controls.tsx";
import { EventList } from "./components/event-list.tsx";
import { getPlaceholderText, type QueryState, useNow, useQuery } from "./live.ts";

const CHECKS: Record<CheckName, { title: string; description: string }> = {
  canary: {
    title: "Canary",
    description:
      "Proves in a sandbox that an unlisted host is blocked and recorded, and that a job cannot leave its namespace.",
  },
  "self-check": {
    title: "Self-check",
    description: "Runs a command, repeats it, then checkpoints and restores the sandbox.",
  },
};

type HealthProps = { health: QueryState<HealthReply>; params: URLSearchParams; revision: number };

export function HealthPage({ health: { value, error }, params, revision }: HealthProps): VNode {
  const health = error ? undefined : value;
  const before = getNumericCursor(params);
  const actions = useQuery(() => admin.listActions(before), `actions ${before}`, revision);
  return (
    <>
      <div class="heading">
        <h1>Health</h1>
        {health && <Badge {...HEALTH_DESCRIPTIONS[health.status]} />}
        {health && (
          <p class="muted">{`Deployment ${health.version}, contract version ${health.contractVersion}`}</p>
        )}
      </div>
      <ErrorNotice error={error} />
      {health?.problems.map((problem) => (
        <p key={problem} class="notice bad">
          {problem}
        </p>
      ))}
      {health && (
        <div class="cards">
          <CheckCard name="canary" health={health} />
          <CheckCard name="self-check" health={health} />
        </div>
      )}
      <Panel
        title="Operator actions"
        toolbar={<Pager next={actions.value?.before} labels={TIME_ORDER_LABELS} />}
      >
        <div class="across">
          <EventList
            events={actions.value?.actions}
            withSubject
            empty={getPlaceholderText(actions, "No operator has changed anything.")}
          />
        </div>
      </Panel>
    </>
  );
}

function CheckCard({ name, health }: { name: CheckName; health: HealthReply }): VNode {
  const now = useNow();
  const result = health.checks[name];
  const runCheck = async (): Promise<void> => {
    const { status, detail } = await admin.runCheck(name);
    if (status === "skipped") throw new Error(detail);
  };
  return (
    <Panel
      title={CHECKS[name].title}
      toolbar={<ActionButton label="Run now" subject={name} run={runCheck} />}
    >
      <div class="prose">
        <p>
          <Badge label={result?.status ?? "not run"} tone={CHECK_TONES[result?.status ?? "skipped"]} />
          {result && (
            <span class="muted">{` ${formatElapsed(now - result.at)} ago, in ${formatDuration(result.durationMs)}`}</span>
          )}
        </p>
        <p>
          {result?.status === "failed" ? escapeUnprintable(result.detail ?? "") : CHECKS[name].description}
        </p>
      </div>
    </Panel>
  );
}
