"""From a request or a model to a native program: a front end, one typed graph, passes, and emit."""
