"""One queue's rules: order, consumers, expiry and limits."""
