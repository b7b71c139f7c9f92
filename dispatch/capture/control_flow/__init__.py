"""Captures a model whose Python branches and loops depend on its inputs.

The model runs on fake tensors, as under torch.export. When Python asks for a truth value that is
not known yet, the statement that asked is run once for each answer, and the outcomes are joined in
an If. A loop is run on ever more general values until they cover every iteration.

    capturing                  the entry point
    source/                    makes each statement of a function a call that can be repeated
    running/                   what rewritten code calls
    paths, outcomes            follow each answer
    merging, ports             make one state from the ends of several paths
    branches, loops            make the If or the Loop that leads to that state
    journal, sequences         Python's objects: undoing changes, and lists of unknown length
    record/                    tensors and sizes: the operators that were called, as a program
"""
