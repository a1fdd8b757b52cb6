"""Ways to reach the sites. An engine carries messages and does no maths."""
