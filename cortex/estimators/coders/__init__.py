"""The networks that `ImageClassifier` can use. `coder.CODERS` lists them."""
