// What a user's tags allow. The broker enforces this; the pages only hide what it would refuse.

export function userFrom({ name, tags }) {
  const isAdministrator = tags.includes("administrator");
  const has = (tag) => isAdministrator || tags.includes(tag);
  const [isPolicymaker, isMonitor] = [has("policymaker"), has("monitoring")];
  const seesBridges = isPolicymaker || isMonitor;
  return { name, isAdministrator, isPolicymaker, isMonitor, seesBridges };
}
