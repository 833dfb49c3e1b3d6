"""What a change of policies, definitions or arguments would do, worked out before it is made."""
