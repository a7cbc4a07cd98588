class EngineChoice:
    allows_gpu = True

    def __init__(self, *a):
        pass

    def attach(self, *a, **k):
        pass
