"""Commands that set and clear policies."""

from warrenmq.core.catalog.checks import require_open_vhost, with_checked_patterns
from warrenmq.core.catalog.draft import Command, Draft
from warrenmq.core.catalog.policies.rules import problem_with
from warrenmq.core.catalog.records import Policy
from warrenmq.core.errors import NotFoundError, PreconditionFailedError


class SetPolicy(Command, frozen=True, tag="SetPolicy"):
    policy: Policy

    def apply(self, draft: Draft) -> None:
        require_open_vhost(draft.catalog, self.policy.vhost)
        policy = with_checked_patterns(draft.catalog, self.policy)
        if problem := problem_with(policy, draft.catalog.level):
            raise PreconditionFailedError(f"Validation failed\n\n{problem}")
        draft.put(policy)


class ClearPolicy(Command, frozen=True, tag="ClearPolicy"):
    vhost: str
    name: str
    operator: bool = False

    def apply(self, draft: Draft) -> None:
        require_open_vhost(draft.catalog, self.vhost)
        policy = draft.catalog.policies.get(self.vhost, {}).get((self.name, self.operator))
        if policy is None:
            kind = "Operator policy" if self.operator else "Policy"
            raise NotFoundError(f"{kind} '{self.name}' does not exist in vhost '{self.vhost}'")
        draft.delete(policy)
