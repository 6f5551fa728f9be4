// Fake of the feed's `Publisher`. `getCurrentInstance` is given to the bundle as a global.

/** Checkers are notified of an event once the writes that go with it are durable. */
export class Publisher {
  lossCount = 0;

  publish(event) {
    const { world, actor } = getCurrentInstance();
    actor.storage.whenDurable(() => world.emit("published", actor, event), true);
  }

  markUnsent() {}

  disableStorage() {}
}
