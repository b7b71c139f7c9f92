from dispatch.matching.table import OverloadTable
def load(): return OverloadTable()
