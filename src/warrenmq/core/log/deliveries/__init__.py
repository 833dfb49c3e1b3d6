"""What a queue's log says about deliveries."""
