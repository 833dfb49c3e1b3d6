// What a user's tags allow. The broker enforces this; the pages only hide what it would refuse.

export function userFrom({ name, tags }) {
  const isAdministrator = tags.includes("administrator");
  return { name, isAdministrator, isPolicymaker: isAdministrator || tags.includes("policymaker") };
}
