from agentguard.cli.main import main

main()
