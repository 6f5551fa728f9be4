import { PROTOCOL_VERSION } from "../../../containers/protocol.ts";
import { Request } from "../fakes/web.ts";
import { getCurrentInstance } from "./clock.ts";
import { exchange } from "./network.ts";
import { handleCall, isListening } from "./supervisor.ts";

const BOOT_MS = 5000;
const NOTICE_MS = 3000;
const DESTROY_MS = 3000;
const LIFETIME_MS = 300_000;
/** From the SIGTERM before a host restart to the SIGKILL. */
const EVICTION_MS = [150_000, 900_000];
const NOTICE_REPEAT_MS = 5000;

/** One boot. It is `dead` as soon as its processes are, and `gone` once its actor has been notified. */
class ContainerInstance {
  /** The supervisor's protocol version. A recorded container has that of its release. */
  protocol = PROTOCOL_VERSION;
  /** `workspaceId` is the ref that was checked out, and `marks` are the writes since. A recording adds `homeFiles`. */
  workspace = { workspaceId: "", marks: [] };
  /** A restored workspace that has yet to be swapped in. */
  staged;
  /** The `id` of the base that the workspace came from, and its `marks`. */
  base;
  /** What is in the layer's directory. */
  layer;
  artifacts = new Map();
  processes = new Set();
  monitors = [];
  exitCode = 137;
  calls = new Set();
  intercepts = {};

  constructor(world, sandbox, options) {
    Object.assign(this, {
      world,
      sandbox,
      options,
      jobs: new world.product.Jobs(),
      steps: new world.product.StepQueue(),
    });
  }
}

/** What an Execution sees as `ctx.container`. None of its calls waits for the output gate. */
export class Container {
  images = { lean: "lean", browser: "browser", agent: "agent", task: "task" };
  instance;
  #world;
  #sandbox;

  constructor(world, sandbox) {
    this.#world = world;
    this.#sandbox = sandbox;
  }

  /** False after any failure of `monitor()`, until the actor is reset. */
  get running() {
    return this.instance !== undefined && !this.instance.gone && !this.instance.monitorFailed;
  }

  start(options) {
    const world = this.#world;
    const { clock, random, faults } = world;
    if (this.running) throw new Error("start() cannot be called on a container that is already running.");
    if (this.instance?.monitorFailed) this.#end(this.instance, "replaced", 0);
    const instance = new ContainerInstance(world, this.#sandbox, options);
    this.instance = instance;
    world.log(instance.sandbox, "container starts in", options.image);
    world.emit("booted", instance);
    const die = () => this.#end(instance, "died", random.spread(NOTICE_MS));
    const listen = () => Object.assign(instance, { listening: true });
    const findNoInstance = () => this.#end(Object.assign(instance, { exitCode: undefined }), "died", 0);
    if (faults.shouldInject("bootFails", instance.sandbox))
      clock.after(random.spread(BOOT_MS), random.pick([die, findNoInstance]), instance);
    else if (!faults.shouldInject("bootHangs", instance.sandbox))
      clock.after(random.spread(BOOT_MS), listen, instance);
    clock.after(
      random.spread(LIFETIME_MS),
      () => faults.shouldInject("containerDies", instance.sandbox) && die(),
      instance,
    );
    const hang = () => {
      if (!faults.shouldInject("supervisorHangs", instance.sandbox)) return;
      instance.hungUntil = clock.now + random.spread(LIFETIME_MS);
      world.emit("disrupted", instance.sandbox);
    };
    clock.after(random.spread(LIFETIME_MS), hang, instance);
    clock.after(
      random.spread(LIFETIME_MS),
      () => faults.shouldInject("monitorFails", instance.sandbox) && this.failMonitor(),
      instance,
    );
    const restartHost = () =>
      instance.listening && faults.shouldInject("hostRestarts", instance.sandbox) && this.terminate();
    clock.after(random.spread(LIFETIME_MS), restartHost, instance);
  }

  kill(noticeMs) {
    this.#end(this.instance, "died", noticeMs);
  }

  failMonitor() {
    const { instance } = this;
    if (instance.monitors.length === 0) return;
    this.#world.emit("disrupted", instance.sandbox);
    for (const fail of instance.monitors.splice(0)) fail(new Error("the container service did not respond"));
  }

  /** SIGTERM, which the supervisor reports until the SIGKILL that follows. */
  terminate() {
    const { instance } = this;
    const { clock, random, product } = this.#world;
    const headers = { [product.TOKEN_HEADER]: instance.options.env[product.TOKEN_VARIABLE] };
    const report = () => {
      if (!(clock.now < instance.hungUntil))
        void instance.intercepts[product.GATEWAY_HOST]?.fetch(
          new Request(product.TERMINATING_URL, { headers }),
        );
      clock.after(NOTICE_REPEAT_MS, report, instance);
    };
    clock.after(0, report, instance);
    clock.after(random.pick(EVICTION_MS), () => this.#end(instance, "evicted", 0), instance);
  }

  monitor() {
    const { instance } = this;
    const actorInstance = getCurrentInstance();
    return new Promise((_resolve, reject) => {
      const fail = (error) => {
        instance.monitorFailed = true;
        reject(error);
      };
      instance.monitors.push((error) => this.#world.clock.after(0, () => fail(error), actorInstance));
    });
  }

  async destroy() {
    const { clock, random, faults } = this.#world;
    const { instance } = this;
    if (!this.running) return;
    const ms = random.spread(DESTROY_MS);
    const fails = faults.shouldInject("destroyFails", instance.sandbox);
    if (!fails) clock.after(ms, () => this.#end(instance, "destroyed", 0), null);
    await clock.sleep(ms + 1);
    if (fails) throw new Error("the container service did not respond");
  }

  async setInactivityTimeout() {
    this.instance.timeoutSetBy = getCurrentInstance();
  }

  /** A container ends with the instance of its actor, unless that instance set an inactivity timeout. */
  actorWasReset(actorInstance) {
    if (this.instance) Object.assign(this.instance, { monitorFailed: false, monitors: [] });
    if (this.running && this.instance.timeoutSetBy !== actorInstance) this.#end(this.instance, "orphaned", 0);
  }

  async interceptOutboundHttp(host, gateway) {
    this.instance.intercepts[host] = gateway;
  }

  getTcpPort(port) {
    const fetch = (url, init) => {
      const call = url.slice(url.lastIndexOf("/") + 1);
      return this.call(call, (instance) => {
        if (!isListening(instance, port)) throw new Error("The container is not listening");
        return handleCall(instance, port, call, init);
      });
    };
    return { fetch };
  }

  /** Runs `work(instance, world)` inside the container, where it goes on whatever becomes of the caller. */
  call(name, work) {
    const world = this.#world;
    const { instance } = this;
    const serve = (reply) => {
      if (instance.dead || !instance.listening) return reply(new Error("The container is not listening"));
      const run = async () => {
        if (world.clock.now < instance.hungUntil)
          await world.clock.sleep(instance.hungUntil - world.clock.now);
        const value = await work(instance, world);
        if (world.clock.now < instance.hungUntil)
          await world.clock.sleep(instance.hungUntil - world.clock.now);
        return value;
      };
      const respond = (error, value) => instance.calls.delete(respond) && reply(error, value);
      instance.calls.add(respond);
      world.clock.after(0, () => run().then((value) => respond(undefined, value), respond), instance);
    };
    const onFault = () => world.emit("disrupted", instance.sandbox);
    return exchange(world, `${instance.sandbox} container.${name}`, serve, { onFault });
  }

  #end(instance, how, noticeMs) {
    const world = this.#world;
    if (!instance.dead) {
      instance.dead = true;
      world.log(instance.sandbox, "container", how);
      world.emit("ended", instance, how);
      for (const fail of instance.calls) fail(new Error("the connection was closed"));
    }
    const notice = () => {
      instance.gone = true;
      const error = Object.assign(new Error("the container has stopped"), { exitCode: instance.exitCode });
      for (const fail of instance.monitors.splice(0)) fail(error);
    };
    if (noticeMs === 0) notice();
    else world.clock.after(noticeMs, notice, null);
  }
}
