from stoker import App

app = App(queues=["default", "mail"])
