"""Methods that find dense regions of any shape, and call the other rows noise."""
