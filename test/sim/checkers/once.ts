const DAY_MS = 86_400_000;
/** Output that is this old when its container dies is in the log. */
const MAX_LOG_DELAY_MS = 1500;

function matchesTail(printed, tail, expired) {
  if (expired || printed.length === 0) return tail === "";
  return tail.length > 0 && printed.subarray(-tail.length).toString() === tail;
}

/** A command never runs twice, an approval is used once, and a receipt reports what happened. */
export function createOnceChecker(world) {
  const jobs = new Map();
  const instances = new Map();
  /** The incarnation in which each idempotency key and each approval was last used. */
  const usedIn = new Map();
  /** When each idempotency key was first sent. Its retention begins no earlier. */
  const firstCallTimes = new Map();
  const getIncarnationKey = (sandbox, name) => `${sandbox} ${world.getIncarnation(sandbox)} ${name}`;

  function checkUse(check, sandbox, name, detail) {
    const [last, incarnation] = [usedIn.get(`${sandbox} ${name}`), world.getIncarnation(sandbox)];
    world.checkCase(last === undefined, check, detail, { erased: last !== incarnation });
    usedIn.set(`${sandbox} ${name}`, incarnation);
  }

  return {
    ended(instance) {
      instance.endedAt = world.clock.now;
    },

    ran(instance, job) {
      const { sandbox } = instance;
      instances.set(job, instance);
      const { id, input } = job.command;
      checkUse("once", sandbox, input.idempotencyKey, `job ${id} ran twice`);
      jobs.set(getIncarnationKey(sandbox, input.idempotencyKey), job);
      world.require(input.approval || !input.command.includes("git push"), "approval", `job ${id} had none`);
      if (input.approval) checkUse("approval", sandbox, input.approval.ordinal, `job ${id} reused one`);
    },

    called({ name }, call) {
      call.incarnation = world.getIncarnation(name);
      const idempotencyKey = call.args[1]?.idempotencyKey;
      if (idempotencyKey)
        firstCallTimes.getOrInsert(getIncarnationKey(name, idempotencyKey), world.clock.now);
    },

    replied({ name }, { method, args: [, input], result, incarnation }) {
      if (method !== "execUnderGrant" || !result.ok) return;
      const job = jobs.get(getIncarnationKey(name, input.idempotencyKey));
      const { exitCode, tail, deduped } = result.receipt;
      const erased = incarnation !== world.getIncarnation(name);
      const ageMs = world.clock.now - firstCallTimes.get(getIncarnationKey(name, input.idempotencyKey));
      const mayHaveExpired = ageMs >= world.env.LOG_RETENTION_DAYS * DAY_MS;
      const expired = mayHaveExpired && deduped && tail === "" && result.receipt.truncated;
      world.countCase("receipt", { erased, expired });
      if (erased) return;
      if (deduped) world.count("deduped");
      const truthful = job?.exit?.code === exitCode && matchesTail(job.printed, tail, expired);
      world.require(truthful, "receipt", `the receipt of ${input.command} is not what happened`);
      for (const stream of truthful && input.splitOutput ? ["stdout", "stderr"] : []) {
        const right = matchesTail(job.getOutput(stream).bytes, result.receipt[stream], expired);
        world.require(right, "receipt", `the ${stream} of ${input.command} is not what it printed`);
      }
    },

    logRead(command, { bytes, complete, truncated }, stream) {
      const job = jobs.get(getIncarnationKey(command.sandbox, command.input.idempotencyKey));
      if (!job) return;
      const { bytes: printed, history } = job.getOutput(stream);
      const detail = `the log of job ${command.id} is not its output`;
      world.require(printed.subarray(0, bytes.length).equals(bytes), "log", detail);
      if (job.fenced && complete)
        world.checkCase(bytes.length === printed.length, "log", detail, { truncated });
      if (!truncated) return;
      const { endedAt, disrupted } = instances.get(job);
      const { length = 0 } = history.findLast(({ time }) => time <= endedAt - MAX_LOG_DELAY_MS) ?? {};
      const lateDetail = `the log of job ${command.id} has ${bytes.length} bytes, expected at least ${length}`;
      world.checkCase(bytes.length >= length, "logDelay", lateDetail, { disrupted });
    },
  };
}
