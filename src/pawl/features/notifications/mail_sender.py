"""One attempt to hand a notice for one person to the mail server.

Every header is a fixed text, an id, or an address that `is_address` has passed.
"""

import smtplib
import ssl
from contextlib import closing, suppress
from datetime import datetime
from email.message import EmailMessage
from email.policy import SMTP
from pathlib import Path

from pawl.features.notifications.config import Mail, is_address
from pawl.features.notifications.enqueue import Notice
from pawl.features.notifications.webhook_formats import HEADLINES
from pawl.net.tls import Tls, TlsFileError

_FOOTER = "The details are behind the link, after you have signed in. A reply to this message decides nothing."


class MailSender:
    def __init__(self, mail: Mail, root: Path) -> None:
        self.mail = mail
        self._tls = Tls(root, mail.ca_file, mail.network.ca_file)
        self._domain = mail.sender.partition("@")[2]

    def objection(self, user: str, address: str | None) -> str | None:
        """Why no attempt will be made."""
        if not (address and is_address(address)):
            return f"{user} has no plain email address. Give them the attribute 'email'."
        if self.mail.domains and address.partition("@")[2].lower() not in self.mail.domains:
            return f"The address of {user} is outside 'mail.domains'. Correct it, or add its domain."
        return None

    def send(self, message_id: str, notice: Notice, address: str, now: datetime) -> str | None:
        """None if the server took it, or else why not. It blocks. The server's own words may quote an address."""
        try:
            self._hand_over(self._compose(message_id, notice, address, now), self._tls.context())
        except TlsFileError as fault:
            return str(fault)
        except ssl.SSLCertVerificationError:
            return "The mail server's certificate is not trusted for 'host'. A private CA goes in 'ca_file'."
        except ssl.SSLError:
            return "TLS failed. Check that 'security' suits 'port': usually starttls on 587, and tls on 465."
        except smtplib.SMTPAuthenticationError as error:
            return f"The mail server refused the sign-in with code {error.smtp_code}. Check 'username' and 'password'."
        except smtplib.SMTPNotSupportedError:
            return "The mail server does not offer STARTTLS, or a way to sign in. Check 'security' and 'username'."
        except smtplib.SMTPRecipientsRefused as error:
            [(code, _)] = error.recipients.values()
            return f"The mail server refused the recipient with code {code}. Check their address, and who may relay."
        except smtplib.SMTPResponseException as error:
            return f"The mail server answered {error.smtp_code}. Check its log, and 'sender' and 'username'."
        except OSError as error:
            return (
                f"The mail server could not be reached ({type(error).__name__}). Check 'host', 'port' and 'security'."
            )
        return None

    def _compose(self, message_id: str, notice: Notice, address: str, now: datetime) -> EmailMessage:
        message, headline, data = EmailMessage(SMTP), HEADLINES[notice.type], notice.data
        message["From"], message["To"] = f"Pawl <{self.mail.sender}>", address
        message["Subject"], message["Date"] = f"Pawl: {headline}", now
        message["Message-ID"] = f"<{message_id}@{self._domain}>"
        message["Auto-Submitted"] = "auto-generated"  # or those who are away would answer each one
        facts = [f"{name.capitalize()}: {data[name]}" for name in ("agent", "tool") if name in data]
        if expires := data.get("expires_at"):
            facts.append(f"Expires: {datetime.fromisoformat(expires):%Y-%m-%d %H:%M} UTC")
        paragraphs = (f"{headline}.", data["link"], "\n".join(facts), _FOOTER)
        message.set_content("\n\n".join(filter(None, paragraphs)), cte="7bit")
        return message

    def _hand_over(self, message: EmailMessage, trust: ssl.SSLContext) -> None:
        mail, (host, port) = self.mail, self.mail.server
        server = (
            smtplib.SMTP_SSL(host, port, self._domain, timeout=mail.timeout, context=trust)
            if mail.security == "tls"
            else smtplib.SMTP(host, port, self._domain, timeout=mail.timeout)
        )
        with closing(server):
            if mail.security == "starttls":
                server.starttls(context=trust)
            if mail.username and mail.password:
                server.login(mail.username, mail.password.get_secret_value())
            server.send_message(message)
            with suppress(OSError):  # it has been taken, and must not be sent again
                server.quit()
